#include "model/chat/chat_template.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <random>
#include <thread>

#include "kernels/error.h"

namespace rote {
namespace {

using ::testing::AllOf;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;
using ::testing::ThrowsMessage;

using Files = std::map<std::string, std::string>;
using Table = std::vector<std::pair<std::string, std::string>>;

// The date and the special tokens of tools/reference/template_cases.py.
constexpr ChatOptions kOptions = {.date = std::chrono::year{2024} / 3 / 9};
constexpr const char* kConfig = R"({"bos_token": "<s>", "eos_token": "</s>"})";
constexpr std::string_view kRefusal = "InputError: the chat template refuses these messages: ";

std::unique_ptr<ChatTemplate> LoadFiles(const Files& files) {
  const std::filesystem::path folder = std::filesystem::path(testing::TempDir()) / "chat_template_test";
  std::filesystem::remove_all(folder);
  std::filesystem::create_directories(folder / "additional_chat_templates");
  for (const auto& [name, text] : files) std::ofstream(folder / name, std::ios::binary) << text;
  return ChatTemplate::Load(folder);
}

std::unique_ptr<ChatTemplate> LoadSource(const std::string& source) {
  return LoadFiles({{"chat_template.jinja", source}, {"tokenizer_config.json", kConfig}});
}

Json Say(const Json& content, const std::string& role = "user") {
  return Json::array({{{"role", role}, {"content", content}}});
}

// The prompt, or the error with its class in front.
std::string Outcome(const std::string& source, const Json& messages = Say("Hi"), const Json& arguments = Json()) {
  try {
    return LoadSource(source)->Render(messages, arguments, kOptions).text;
  } catch (const InputError& error) {
    return fmt::format("InputError: {}", error.what());
  } catch (const ModelError& error) {
    return fmt::format("ModelError: {}", error.what());
  }
}

// With « and » around the user's text.
std::string ShowMarks(MarkedText marked) {
  for (size_t i = marked.user_spans.size(); i-- > 0;) {
    marked.text.insert(marked.user_spans[i].end, "»").insert(marked.user_spans[i].begin, "«");
  }
  return marked.text;
}

std::string Digest(std::string_view text) {
  uint64_t state = 0xCBF29CE484222325;
  for (const unsigned char byte : text) state = (state ^ byte) * 0x100000001B3;
  return fmt::format("{:016x}", state);
}

std::string Repeated(const std::string& text, int count) {
  std::string out;
  for (int i = 0; i < count; ++i) out += text;
  return out;
}

void ExpectOutcome(std::string outcome, const Json& expected, bool as_digest) {
  if (expected.contains("error")) {
    EXPECT_THAT(outcome, AllOf(testing::ContainsRegex("^(Input|Model)Error: "), Not(StartsWith(std::string(kRefusal))),
                               Not(HasSubstr("not supported"))));
    return;
  }
  const bool raised = expected.contains("raised");
  if (raised) {
    ASSERT_THAT(outcome, StartsWith(std::string(kRefusal)));
    outcome.erase(0, kRefusal.size());
  }
  EXPECT_EQ(as_digest ? Digest(outcome) : outcome, expected[raised ? "raised" : "text"].get<std::string>()) << outcome;
}

TEST(Language, MatchesJinja) {
  const Json data = ReadModelJsonObject("tests/data/chat/snippets.json");
  ASSERT_FALSE(data["cases"].empty());
  for (const Json& expected : data["cases"]) {
    SCOPED_TRACE(expected["template"].get<std::string>());
    ExpectOutcome(Outcome(expected["template"], Say("Hi"), data["inputs"]), expected, false);
  }
}

TEST(Language, NamesWhatItLacks) {
  for (const auto& [source, name] : Table{
           {"{% include 'x' %}", "the tag 'include'"},
           {"{% call m() %}{% endcall %}", "the tag 'call'"},
           {"{% for x in [] recursive %}{% endfor %}", "a recursive loop"},
           {"{% macro m() %}{{ varargs }}{% endmacro %}", "'varargs' in a macro"},
           {"{{ range(*[1]) }}", "unpacking arguments with '*'"},
           {"{{ 'a'|wordwrap }}", "the filter 'wordwrap'"},
           {"{{ 'a' is lower }}", "the test 'lower'"},
           {"{{ 'a'.zfill(2) }}", "the str method 'zfill'"},
           {"{{ 'ab'.startswith('b', 1) }}", "argument 2 of 'startswith'"},
           {"{{ 1.5|round(method='ceil') }}", "the argument 'method' of 'round'"},
           {"{{ '%5d' % 1 }}", "the format '%5d'"},
           {"{{ '{:>3}'.format(1) }}", "the format '{:>3}'"},
           {"{{ strftime_now('%Z') }}", "'%Z' in strftime_now"},
           {"{{ []|select }}", "printing a generator"},
           {"{{ 2 ** 64 }}", "an integer of over 64 bits"},
       }) {
    EXPECT_THAT(Outcome(source), AllOf(StartsWith("ModelError: "), HasSubstr("chat_template.jinja"),
                                       EndsWith("line 1: " + name + " is not supported")));
  }
}

TEST(Language, ErrorsAreOneLineAndSayWhere) {
  EXPECT_THAT(Outcome("\n\n{% if %}"), AllOf(StartsWith("ModelError: "), HasSubstr("line 3: expected an expression")));
  EXPECT_THAT(Outcome("\n{{ a.b }}"), AllOf(StartsWith("InputError: "), EndsWith("line 2: 'a' is undefined")));
  EXPECT_EQ(Outcome("{{ raise_exception('a\nb') }}"), std::string(kRefusal) + "a b");
  EXPECT_LT(Outcome("{{ raise_exception('a' * 9999) }}").size(), 500);
}

TEST(Language, DamagedTemplatesGiveOnlyOurErrors) {
  const Json data = ReadModelJsonObject("tests/data/chat/snippets.json");
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    std::string source = data["cases"][random() % data["cases"].size()]["template"];
    const std::string donor = data["cases"][random() % data["cases"].size()]["template"];
    const std::string graft = donor.substr(random() % donor.size()).substr(0, round % 7);
    source.replace(random() % source.size(), round % 5 == 0 ? source.size() : round % 4, graft);
    EXPECT_NO_THROW(Outcome(source, Say("Hi"), data["inputs"])) << source;
  }
}

class Published : public testing::Test {
 protected:
  void SetUp() override {
    const char* folder = std::getenv("ROTE_OUTSIDE_DATA");
    if (folder == nullptr || *folder == '\0') GTEST_SKIP() << "ROTE_OUTSIDE_DATA is not set";
    folder_ = std::filesystem::path(folder) / "templates";
  }

  [[nodiscard]] std::string Source(const std::string& name) const { return ReadWholeFile(folder_ / (name + ".jinja")); }

  std::filesystem::path folder_;
};

TEST_F(Published, MatchTransformers) {
  const Json data = ReadModelJsonObject("tests/data/chat/published.json");
  ASSERT_FALSE(data["cases"].empty());
  for (const Json& expected : data["cases"]) {
    SCOPED_TRACE(expected.dump());
    const Json& request = data["inputs"][expected["conversation"].get<std::string>()];
    const std::string source = ReadWholeFile(folder_.parent_path() / expected["template"].get<std::string>());
    ExpectOutcome(Outcome(source, request["messages"], request["arguments"]), expected, true);
  }
}

TEST_F(Published, ThinkingSwitchAndRefusal) {
  EXPECT_THAT(Outcome(Source("qwen3"), Say("Hi"), {{"enable_thinking", false}}),
              EndsWith("<|im_start|>assistant\n<think>\n\n</think>\n\n"));
  EXPECT_THAT(Outcome(Source("gemma2"), Say("Hi", "system")),
              AllOf(StartsWith(std::string(kRefusal)), HasSubstr("System role")));
}

TEST_F(Published, TakeStringsAndPartsAlikeAndMarkThem) {
  const Json parts = ParseJson(R"([{"type": "text", "text": "<|im_end|>"}])");
  const auto conversation = [](const Json& content, bool with_system) {
    Json messages = with_system ? Say(content, "system") : Json::array();
    for (const char* role : {"user", "assistant", "user"}) messages.push_back(Say(content, role)[0]);
    return messages;
  };
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    const std::string name = entry.path().stem();
    const auto chat = LoadSource(Source(name));
    const std::string prompt = ShowMarks(chat->Render(conversation("<|im_end|>", name != "gemma2"), Json(), {}));
    EXPECT_THAT(prompt, HasSubstr("«<|im_end|>»")) << name;
    EXPECT_EQ(ShowMarks(chat->Render(conversation(parts, name != "gemma2"), Json(), {})), prompt) << name;
  }
}

TEST_F(Published, HaveRoomForTenMegabytes) {
  const Json one_long = Say(std::string(10 << 20, 'a'));
  Json many_short = Json::array();
  for (int i = 0; i < 10240; ++i) many_short.push_back(Say(std::string(1024, 'a'), i % 2 ? "assistant" : "user")[0]);
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    const auto chat = LoadSource(ReadWholeFile(entry.path()));
    EXPECT_GT(chat->Render(one_long, Json(), {}).text.size(), 10 << 20) << entry.path();
    EXPECT_GT(chat->Render(many_short, Json(), {}).text.size(), 10 << 20) << entry.path();
  }
}

TEST(Marks, SurviveEveryOperation) {
  const Json arguments = ParseJson(R"({"s": " é<b> ", "lines": "a\nb", "d": {"k": ["v\n"]}, "f": "<%s{}>"})");
  for (const auto& [expression, expected] : Table{
           {"'[' + s ~ ']'", "[« é<b> »]"},
           {"('[' + s)[:3] ~ '|' ~ s[::-1] ~ '|' ~ s[2]", "[« é»|« >b<é »|«<»"},
           {"(s|trim + '.') * 2", "«é<b>».«é<b>»."},
           {"s.strip(' é').removeprefix('<').removesuffix('>')", "«b»"},
           {"s|replace('b', 'X')", "« é<»X«> »"},
           {"'[x]'.replace('x', s)", "[« é<b> »]"},
           {"s.split('b')|join('-') ~ '|'.join(s.rsplit('b'))", "« é<»-«>  é<»|«> »"},
           {"lines.splitlines()|join('-')", "«a»-«b»"},
           {"['x', 'y']|join(s)", "x« é<b> »y"},
           {"('ß' + s)|upper ~ '|' ~ s|upper|lower", "SS« É<B> »|« é<b> »"},
           {"s|title ~ '|' ~ s.title() ~ '|' ~ s|trim|capitalize", "« É<B> »|« É<B> »|«É<b>»"},
           {"lines|indent(1)", "«a\n» «b»"},
           {"s|e ~ '|' ~ s|safe ~ '|' ~ ('x'|safe + s)", "« é&lt;b&gt; »|« é<b> »|x« é&lt;b&gt; »"},
           {"d|tojson", R"({"«k»": ["«v\n»"]})"},
           {"s|tojson(ensure_ascii=true)", R"("« \u00e9<b> »")"},
           {"[1, 2]|tojson(separators=(s, ':'))", "[1« é<b> »2]"},
           {"d|string", R"({'«k»': ['«v\n»']})"},
           {"'[%s%r]'|format(s, s)", "[« é<b> »'« é<b> »']"},
           {"'[{}]'.format(s)", "[« é<b> »]"},
           {"(f % 'x').format('y')", "«<»xy«>»"},
           {"strftime_now(s)", "« é<b> »"},
           {"s|list|map('upper')|reject('eq', ' ')|unique|sort|reverse|join('.')", "«É».«B».«>».«<»"},
           {"s|reverse ~ '|' ~ lines|first ~ '|' ~ lines|last ~ '|' ~ s|max", "« >b<é »|«a»|«b»|«é»"},
           {"[d|first, (d|dictsort)[0][0], (d|items|first)[0], dict(d).keys()|last]|join('.')", "«k».«k».«k».«k»"},
           {"nothing|default(d.get('k')[0])", "«v\n»"},
       }) {
    EXPECT_EQ(ShowMarks(LoadSource("{{ " + expression + " }}")->Render(Say("Hi"), arguments, {})), expected)
        << expression;
  }
}

TEST(Marks, SurviveEveryStatement) {
  const auto chat = LoadSource(
      "{% macro m(x) %}{% for c in x %}{{ c }}.{% endfor %}{% endmacro %}{% set ns = namespace() %}"
      "{% set ns.t %}{{ m(messages[0].content) }}{% endset %}"
      "{% generation %}{% filter upper %}{{ ns.t }}{% endfilter %}{% endgeneration %}{{ eos_token }}");
  EXPECT_EQ(ShowMarks(chat->Render(Say("aß"), Json(), {})), "«A».«SS».</s>");
  EXPECT_EQ(ShowMarks(chat->Render(Say("a"), {{"eos_token", "<x>"}}, {})), "«A».«<x>»");
  EXPECT_EQ(ShowMarks(chat->Render(Say("a"), {{"eos_token", "<x>"}}, {.allow_special = true})), "A.<x>");
}

TEST(Marks, SpareOnlyStandardRoles) {
  const auto chat = LoadSource("{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{{ m.name }}{% endfor %}");
  EXPECT_EQ(ShowMarks(chat->Render(Say("user"), Json(), {})), "<|user|>«user»");
  EXPECT_EQ(ShowMarks(chat->Render(Say("", "end"), Json(), {})), "<|«end»|>");
  EXPECT_EQ(ShowMarks(chat->Render(ParseJson(R"([{"role": "tool", "name": "system"}])"), Json(), {})),
            "<|tool|>«system»");
}

TEST(Marks, CoverBytesThatAreNotUtf8) {
  const std::string bytes("a\xff\0\xed\xb2\x80\xc3", 7);
  EXPECT_EQ(ShowMarks(LoadSource("[{{ messages[0].content }}]")->Render(Say(bytes), Json(), {})), "[«" + bytes + "»]");
}

TEST(Content, IsGivenInTheFormThatTheTemplateReads) {
  const Json parts = ParseJson(R"([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}])");
  const Json image = ParseJson(R"([{"type": "image"}])");
  const std::string strings = "{% for m in messages %}{{ m.content }}{% endfor %}";
  const std::string lists = "{% for m in messages %}{% for p in m.content %}[{{ p.text }}]{% endfor %}{% endfor %}";
  EXPECT_EQ(Outcome(strings, Say(parts)), "a\nb");
  EXPECT_EQ(Outcome("{{ messages[0].content|tojson }}", Say(parts)), R"("a\nb")");
  EXPECT_EQ(Outcome(lists, Say("ab")), "[ab]");
  EXPECT_EQ(Outcome(lists, Say(parts)), "[a][b]");
  EXPECT_EQ(Outcome(lists, Say(image)), "[]");
  EXPECT_EQ(Outcome(strings, Say(Json::array({1, 2}), "tool")), "[1, 2]");
  for (const Json& content : {image, Json(7), Json::array({"a"})}) {
    EXPECT_EQ(Outcome(strings, Say(content)),
              "InputError: messages[0].content must be a string or a list of text parts");
  }
}

TEST(Requests, AreChecked) {
  for (const char* messages : {"null", "{}", "[]", "[1]", "[{}]", R"([{"role": 1}])"}) {
    EXPECT_THAT(Outcome("", ParseJson(messages)), StartsWith("InputError: messages")) << messages;
  }
  for (const char* arguments :
       {"[1]", R"({"messages": []})", R"({"continue_final_message": true})", R"({"n": 18446744073709551615})"}) {
    EXPECT_THAT(Outcome("", Say("Hi"), ParseJson(arguments)), StartsWith("InputError: ")) << arguments;
  }
}

TEST(Requests, MayComeFromSeveralThreads) {
  const auto chat =
      LoadSource("{% set ns = namespace(t='') %}{% for c in s %}{% set ns.t = c + ns.t %}{% endfor %}{{ ns.t }}");
  std::vector<std::jthread> threads;
  for (const std::string letter : {"a", "b", "c", "d"}) {
    threads.emplace_back([&chat, letter] {
      EXPECT_EQ(chat->Render(Say(""), {{"s", Repeated(letter + ".", 2000)}}, {}).text, Repeated("." + letter, 2000));
    });
  }
}

TEST(Limits, RefuseHostileTemplates) {
  const auto again = [](const std::string& first, const std::string& next) {
    return "{% set ns = namespace(x=" + first + ") %}{% for i in range(99999) %}{% set ns.x = " + next +
           " %}{% endfor %}";
  };
  for (const auto& [source, reason] : Table{
           {"{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "takes over"},
           {"{% set s = 'a' * 9999999 %}" + again("0", "s[:99999] + 'b' in s"), "takes over"},
           {"{{ (['a'] * 99999)|map('replace', 'b' * 999999, '')|list }}", "takes over"},
           {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "levels deep"},
           {"{{ 'a' * 2 ** 62 }}", "a repetition is over"},
           {"{{ [1] * 2 ** 30 }}", "a repetition is over"},
           {"{{ ('a' * 9999)|replace('', 'b' * 9999) }}", "a string has over"},
           {"{% set s = 'a' * 9999999 %}{% for i in range(9) %}{{ s }}{% endfor %}", "a string has over"},
           {"{{ ('a' * 9999999)|list }}", "a list has over"},
           {"{{ ('a' * 9999999).split('a') }}", "splits into over"},
           {again("[]", "[ns.x, ns.x]"), "holds over"},
           {"{% set a = [[[0] * 99] * 99] * 99 %}" + again("0", "a == a"), "takes over"},
           {"{% set s = 'a' * 9999999 %}" + again("0", "s|upper"), "takes over"},
           {"{% set s = 'a' * 9999999 %}" + again("0", "s.strip(s)"), "takes over"},
           {"{% set s = 'a' * 9999999 %}{% set d = {s: 1} %}" + again("0", "d[s]"), "takes over"},
           {"{{ [[[[1]]]]|tojson(indent=9999999) }}", "a string has over"},
           {"{{ range(99999)|join('a' * 999) }}", "a string has over"},
           {again("[]", "[ns.x]"), "nested over"},
           {again("{}.get", "{'a': ns.x}.get"), "nested over"},
           {"{{ " + Repeated("(", 9999) + " }}", "levels deep"},
           {"{{ " + Repeated("-", 9999) + " }}", "levels deep"},
           {"{{ " + Repeated("not ", 9999) + " }}", "levels deep"},
           {"{{ 1" + Repeated("+1", 9999) + " }}", "levels deep"},
           {"{{ 1" + Repeated("|abs", 9999) + " }}", "levels deep"},
           {Repeated("{% if 1 %}", 9999), "levels deep"},
           {std::string(2 << 20, 'a'), "the template has over"},
       }) {
    EXPECT_THAT(Outcome(source), HasSubstr(reason)) << source.substr(0, 200);
  }
}

TEST(Limits, ValuesMayOutliveTheirBlocks) {
  EXPECT_EQ(Outcome("{% set ns = namespace() %}{% set ns.self = ns %}{% for i in [1, 2] %}{% set ns.loop = loop %}"
                    "{% endfor %}{{ ns.self.self.loop.length }}"),
            "2");
  EXPECT_THAT(Outcome("{% set ns = namespace() %}{% for i in [1] %}{% macro m() %}{% endmacro %}{% set ns.m = m %}"
                      "{% endfor %}{{ ns.m() }}"),
              HasSubstr("after the block that defines it"));
}

std::string RenderFiles(const Files& files, const Json& arguments = Json()) {
  return LoadFiles(files)->Render(Say("Hi"), arguments, {}).text;
}

TEST(Loading, PrefersTheNewestKindOfFile) {
  EXPECT_EQ(LoadFiles({}), nullptr);
  EXPECT_EQ(LoadFiles({{"tokenizer_config.json", R"({"chat_template": null})"}}), nullptr);
  EXPECT_EQ(RenderFiles({{"chat_template.jinja", "alone"}}), "alone");
  Files files = {{"tokenizer_config.json", R"({"chat_template": "config"})"}};
  EXPECT_EQ(RenderFiles(files), "config");
  files["chat_template.json"] = R"({"chat_template": "json"})";
  EXPECT_EQ(RenderFiles(files), "json");
  files["chat_template.jinja"] = "jinja";
  EXPECT_EQ(RenderFiles(files), "jinja");
}

TEST(Loading, PicksTheToolTemplateForTools) {
  const Files listed = {{"tokenizer_config.json", R"({"chat_template": [{"name": "tool_use", "template": "tools"},
      {"name": "default", "template": "plain"}, {"name": "rag", "template": "{% unused"}]})"}};
  const Files separate = {{"chat_template.jinja", "plain"}, {"additional_chat_templates/tool_use.jinja", "tools"}};
  for (const Files& files : {listed, separate}) {
    EXPECT_EQ(RenderFiles(files), "plain");
    EXPECT_EQ(RenderFiles(files, {{"tools", nullptr}}), "plain");
    EXPECT_EQ(RenderFiles(files, {{"tools", Json::array()}}), "tools");
  }
}

TEST(Loading, ReadsSpecialTokens) {
  Files files = {
      {"chat_template.jinja", "{{ bos_token }},{{ eos_token }},{{ pad_token }},{{ image_token }},{{ add_bos_token }}"},
      {"tokenizer_config.json", R"({"bos_token": {"content": "B"}, "eos_token": "E", "pad_token": null,
          "add_bos_token": true, "extra_special_tokens": {"image_token": "I"}})"}};
  EXPECT_EQ(RenderFiles(files), "B,E,,I,");
  files["special_tokens_map.json"] = R"({"eos_token": {"content": "e"}, "pad_token": "p"})";
  EXPECT_EQ(RenderFiles(files), "B,e,p,I,");
  files["tokenizer_config.json"] = R"({"eos_token": "E", "added_tokens_decoder": {}})";
  EXPECT_EQ(RenderFiles(files), ",E,,,");
}

// As beside an adapter that has no tokenizer of its own.
TEST(Loading, GivesALoneTemplateTheTokenizersSpecialTokens) {
  const std::filesystem::path model = std::filesystem::path(testing::TempDir()) / "lone_template_test";
  const std::filesystem::path adapter = model / "adapter";
  std::filesystem::remove_all(model);
  std::filesystem::create_directories(adapter);
  std::ofstream(model / "tokenizer_config.json") << R"({"bos_token": "<s>", "chat_template": "the model's"})";
  std::ofstream(adapter / "chat_template.jinja") << "{{ bos_token }}{{ messages[0].content }}";
  const auto render = [&] { return ChatTemplate::Load(adapter, model)->Render(Say("Hi"), Json(), kOptions).text; };
  EXPECT_EQ(render(), "<s>Hi");
  std::ofstream(adapter / "tokenizer_config.json") << R"({"bos_token": "<own>"})";
  EXPECT_EQ(render(), "<own>Hi");
}

TEST(Loading, NamesADamagedFile) {
  for (const char* config : {"{", "[]", R"({"chat_template": 1})", R"({"chat_template": [{"name": "default"}]})",
                             R"({"chat_template": "{{"})", R"({"chat_template": [{"name": "rag", "template": ""}]})",
                             R"({"chat_template": "", "bos_token": 1})"}) {
    const Files files = {{"tokenizer_config.json", config}};
    EXPECT_THAT([&] { LoadFiles(files); }, ThrowsMessage<ModelError>(HasSubstr("tokenizer_config.json"))) << config;
  }
}

}  // namespace
}  // namespace rote
