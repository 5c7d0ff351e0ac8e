# shellcheck shell=bash
# Bash completion for rote. It reads --help, so it knows the commands and flags of the rote that it completes.
# Where it offers nothing, Bash completes file names.

_rote() {
  local rote=${1/#\~\//~/} word=$2 previous=$3 words
  if [[ $COMP_CWORD -eq 1 ]]; then
    words="$("$rote" --help 2>/dev/null | sed -n '/^Commands:/,/^$/s/^  \([a-z]\+\) .*/\1/p') --help --version"
  else
    # Bash splits --flag=value into three words.
    if [[ $word == = ]]; then word=; elif [[ $previous == = ]]; then previous=${COMP_WORDS[COMP_CWORD - 2]}; fi
    local flags
    flags=$("$rote" "${COMP_WORDS[1]}" --help 2>/dev/null | sed -n 's/^  \(-.,\)\?\(--[^ ]\+\( [^ ]\+\)\?\).*/\2/p')
    if [[ $word == -* ]]; then
      words=$(cut -d' ' -f1 <<<"$flags")
    else
      # The words in a placeholder such as auto|cpu|cuda[:N] or N|random.
      words=$(awk -v flag="$previous" '$1 == flag { print $2 }' <<<"$flags" | tr '|[' '\n' | grep '^[a-z]')
    fi
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _rote rote
