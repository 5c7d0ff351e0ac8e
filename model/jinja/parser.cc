#include "model/jinja/parser.h"

#include <fmt/core.h>

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "model/jinja/lexer.h"

namespace rote::jinja {
namespace {

constexpr int kMaxNesting = 100;

using Spellings = std::initializer_list<std::string_view>;

void Adopt(Node& parent, Node child) {
  parent.height = std::max(parent.height, child.height + 1);
  if (parent.height > kMaxDepth) Fail(fmt::format("the template nests over {} levels deep", kMaxDepth));
  parent.children.push_back(std::move(child));
}

// Recursive descent. The expression rules run from the loosest binding to the tightest.
class Parser {
 public:
  explicit Parser(std::string_view source) : tokens_(Tokenize(source)) {}

  Node Run() {
    try {
      return Body({});
    } catch (Failure& failure) {
      failure.line = Peek().line;
      throw;
    }
  }

 private:
  [[nodiscard]] const Token& Peek(size_t ahead = 0) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }
  [[nodiscard]] bool Sees(Spellings spellings, size_t ahead = 0) const {
    return std::ranges::find(spellings, Peek(ahead).spelling) != spellings.end();
  }
  const Token& Next() { return tokens_[at_++]; }

  bool Accept(std::string_view spelling) {
    if (Peek().spelling != spelling) return false;
    ++at_;
    return true;
  }

  [[noreturn]] void FailExpecting(std::string_view what) const {
    if (Peek().kind == Token::Kind::kEnd) Fail(fmt::format("expected {} before the end", what));
    Fail(fmt::format("expected {}, not '{}'", what, Peek().spelling.empty() ? "a literal" : Peek().spelling));
  }

  void Expect(std::string_view spelling) {
    if (!Accept(spelling)) FailExpecting(fmt::format("'{}'", spelling));
  }

  std::string Name() {
    if (Peek().kind != Token::Kind::kName) FailExpecting("a name");
    return Next().spelling;
  }

  template <typename... Children>
  [[nodiscard]] Node Make(Kind kind, std::string_view name = "", Children... children) const {
    Node node{.kind = kind, .line = tokens_[at_ > 0 ? at_ - 1 : 0].line, .name = std::string(name)};
    (Adopt(node, std::move(children)), ...);
    return node;
  }

  [[nodiscard]] Node Literal(Value value) const {
    Node node = Make(Kind::kLiteral);
    node.value = std::move(value);
    return node;
  }

  // Reads items up to and including `closing`. A comma may follow the last.
  template <typename ReadItem>
  void CommaSeparated(std::string_view closing, ReadItem read_item) {
    while (!Accept(closing)) {
      read_item();
      if (!Accept(",")) return Expect(closing);
    }
  }

  // Statements

  // Starts at the end of the opening tag, if any, and stops at the name of one of the `closers`.
  Node Body(Spellings closers) {
    const Nesting nesting(depth_, kMaxNesting);
    const bool is_root = closers.size() == 0;
    if (!is_root) Expect("%}");
    Node body = Make(Kind::kBody);
    while (Peek().kind != Token::Kind::kEnd) {
      if (Peek().kind == Token::Kind::kText) {
        Adopt(body, Make(Kind::kPrint, "", Literal(Next().value)));
      } else if (Accept("{{")) {
        Adopt(body, Make(Kind::kPrint, "", Tuple(&Parser::Expression)));
        Expect("}}");
      } else {
        Expect("{%");
        if (Sees(closers)) return body;
        Adopt(body, Statement());
        Expect("%}");
      }
    }
    if (!is_root) FailExpecting(fmt::format("'{}'", *closers.begin()));
    return body;
  }

  // A body whose text becomes a value, so no loop around it can be left from inside.
  Node DetachedBody(std::string_view closer) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    Node body = Body({closer});
    Expect(closer);
    in_loop_ = was_in_loop;
    return body;
  }

  Node Statement() {
    const std::string tag = Name();
    if (tag == "if") return If();
    if (tag == "for") return For();
    if (tag == "set") return Set();
    if (tag == "macro") return Macro();
    if (tag == "filter") return Make(Kind::kPrint, "", Capture(Filter(Make(Kind::kCapture)), "endfilter"));
    if (tag == "generation") return Make(Kind::kPrint, "", Capture(Make(Kind::kCapture), "endgeneration"));
    if (tag == "break" || tag == "continue") {
      if (!in_loop_) Fail(fmt::format("'{}' is not directly in a loop", tag));
      return Make(tag == "break" ? Kind::kBreak : Kind::kContinue);
    }
    if (tag.starts_with("end") || tag == "else" || tag == "elif") Fail(fmt::format("unexpected '{}'", tag));
    Unsupported(fmt::format("the tag '{}'", tag));
  }

  Node If() {
    Node node = Make(Kind::kIf);
    do {
      Adopt(node, Tuple(&Parser::Or));
      Adopt(node, Body({"endif", "elif", "else"}));
    } while (Accept("elif"));
    if (Accept("else")) {
      Adopt(node, Literal(Value(true)));
      Adopt(node, Body({"endif"}));
    }
    Expect("endif");
    return node;
  }

  Node For() {
    Node node = Make(Kind::kFor, "", Tuple(&Parser::Target));
    Expect("in");
    Adopt(node, Tuple(&Parser::Or));
    Adopt(node, Accept("if") ? Expression() : Literal(Value(true)));
    if (Accept("recursive")) Unsupported("a recursive loop");
    const bool was_in_loop = std::exchange(in_loop_, true);
    Adopt(node, Body({"endfor", "else"}));
    in_loop_ = was_in_loop;
    Adopt(node, Accept("else") ? Body({"endfor"}) : Make(Kind::kBody));
    Expect("endfor");
    return node;
  }

  Node Set() {
    Node target = Sees({"."}, 1) ? Make(Kind::kVariable, Name()) : Tuple(&Parser::Target);
    if (Accept(".")) target = Attribute(std::move(target));
    Node node = Make(Kind::kSet, "", std::move(target));
    Adopt(node, Accept("=") ? Tuple(&Parser::Expression) : Capture(Make(Kind::kCapture), "endset"));
    return node;
  }

  // Reads the rest of a chain of filters, then the body that the kCapture at its root stands for.
  Node Capture(Node chain, std::string_view closer) {
    while (Accept("|")) chain = Filter(std::move(chain));
    Node body = DetachedBody(closer);
    Node* link = &chain;
    for (; link->kind != Kind::kCapture; link = link->children.data()) link->height += body.height + 1;
    Adopt(*link, std::move(body));
    return chain;
  }

  Node Macro() {
    Node node = Make(Kind::kMacro, Name());
    Expect("(");
    CommaSeparated(")", [&] {
      const std::string name = Name();
      Adopt(node, Make(Kind::kNamed, name, Accept("=") ? Expression() : Literal(Value::Undefined(name))));
    });
    const bool was_in_macro = std::exchange(in_macro_, true);
    Adopt(node, DetachedBody("endmacro"));
    in_macro_ = was_in_macro;
    return node;
  }

  Node Target() {
    const Nesting nesting(depth_, kMaxNesting);
    if (!Accept("(")) return Make(Kind::kVariable, Name());
    Node targets = Tuple(&Parser::Target);
    Expect(")");
    return targets;
  }

  // Expressions

  // One item, or a tuple if there is a comma.
  Node Tuple(Node (Parser::*item)()) {
    Node first = (this->*item)();
    if (!Sees({","})) return first;
    Node tuple = Make(Kind::kTuple, "", std::move(first));
    while (Accept(",") && !Sees({")", "}}", "%}"})) Adopt(tuple, (this->*item)());
    return tuple;
  }

  Node Expression() {
    const Nesting nesting(depth_, kMaxNesting);
    Node node = Or();
    while (Accept("if")) {
      node = Make(Kind::kConditional, "", Or(), std::move(node));
      Adopt(node, Accept("else") ? Expression() : Literal(Value::Undefined("else")));
    }
    return node;
  }

  Node LeftToRight(Kind kind, Spellings operators, Node (Parser::*operand)()) {
    Node node = (this->*operand)();
    while (Sees(operators)) {
      node = Make(kind, Next().spelling, std::move(node));
      Adopt(node, (this->*operand)());
    }
    return node;
  }

  Node Or() { return LeftToRight(Kind::kOr, {"or"}, &Parser::And); }
  Node And() { return LeftToRight(Kind::kAnd, {"and"}, &Parser::Not); }

  Node Not() {
    if (!Accept("not")) return Comparison();
    const Nesting nesting(depth_, kMaxNesting);
    return Make(Kind::kNot, "", Not());
  }

  Node Comparison() {
    Node chain = Make(Kind::kComparison, "", Sum());
    while (Sees({"==", "!=", "<", "<=", ">", ">=", "in"}) || (Sees({"not"}) && Sees({"in"}, 1))) {
      std::string op = Next().spelling;
      if (op == "not") op += " " + Next().spelling;
      Adopt(chain, Make(Kind::kNamed, op, Sum()));
    }
    return std::move(chain.children.size() == 1 ? chain.children[0] : chain);
  }

  Node Sum() { return LeftToRight(Kind::kArithmetic, {"+", "-"}, &Parser::Concatenation); }
  Node Concatenation() { return LeftToRight(Kind::kArithmetic, {"~"}, &Parser::Product); }
  Node Product() { return LeftToRight(Kind::kArithmetic, {"*", "/", "//", "%"}, &Parser::Power); }
  Node Power() { return LeftToRight(Kind::kArithmetic, {"**"}, &Parser::Filtered); }

  Node Filtered() {
    Node node = Signed();
    while (Sees({"|", "is"})) node = Next().spelling == "|" ? Filter(std::move(node)) : Predicate(std::move(node));
    return node;
  }

  Node Filter(Node subject) {
    Node node = Make(Kind::kFilter, Name(), std::move(subject));
    if (Accept("(")) Arguments(node);
    return node;
  }

  Node Predicate(Node subject) {
    const bool negated = Accept("not");
    Node node = Make(Kind::kPredicate, Name(), std::move(subject));
    const bool sees_word = Peek().kind == Token::Kind::kName && !Sees({"else", "or", "and"});
    if (Accept("(")) {
      Arguments(node);
    } else if (sees_word || Peek().kind == Token::Kind::kLiteral || Sees({"[", "{"})) {
      Adopt(node, Postfix());
    }
    return negated ? Make(Kind::kNot, "", std::move(node)) : std::move(node);
  }

  void Arguments(Node& call) {
    CommaSeparated(")", [&] {
      if (Sees({"*", "**"})) Unsupported("unpacking arguments with '*'");
      if (!Sees({"="}, 1)) return Adopt(call, Expression());
      const std::string name = Name();
      Expect("=");
      Adopt(call, Make(Kind::kNamed, name, Expression()));
    });
  }

  Node Signed() {
    if (!Sees({"-", "+"})) return Postfix();
    const Nesting nesting(depth_, kMaxNesting);
    const std::string sign = Next().spelling;
    return Make(Kind::kSign, sign, Signed());
  }

  Node Postfix() {
    Node node = Primary();
    while (Sees({"(", "[", "."})) {
      if (Accept("(")) {
        node = Make(Kind::kCall, "", std::move(node));
        Arguments(node);
      } else if (Next().spelling == "[") {
        node = Subscript(std::move(node));
      } else if (Peek().value.is(Type::kInt)) {
        node = Make(Kind::kItem, "", std::move(node), Literal(Next().value));
      } else {
        node = Attribute(std::move(node));
      }
    }
    return node;
  }

  Node Attribute(Node object) {
    Node node = Make(Kind::kAttribute, Name(), std::move(object));
    node.value = Value(Decode(node.name));
    return node;
  }

  Node Subscript(Node object) {
    const auto bound = [&] { return Sees({":", "]"}) ? Literal(Value()) : Expression(); };
    Node node = Make(Kind::kItem, "", std::move(object), bound());
    if (Accept(":")) {
      node.kind = Kind::kSlice;
      Adopt(node, bound());
      Adopt(node, Accept(":") ? bound() : Literal(Value()));
    }
    Expect("]");
    return node;
  }

  Node Primary() {
    if (Peek().kind == Token::Kind::kLiteral) return Constant();
    if (Accept("true") || Accept("True")) return Literal(Value(true));
    if (Accept("false") || Accept("False")) return Literal(Value(false));
    if (Accept("none") || Accept("None")) return Literal(Value());
    if (in_macro_ && Sees({"varargs", "kwargs", "caller"})) {
      Unsupported(fmt::format("'{}' in a macro", Peek().spelling));
    }
    if (Peek().kind == Token::Kind::kName) return Make(Kind::kVariable, Name());
    if (Accept("(")) {
      Node node = Sees({")"}) ? Make(Kind::kTuple) : Tuple(&Parser::Expression);
      Expect(")");
      return node;
    }
    if (Accept("[")) {
      Node list = Make(Kind::kList);
      CommaSeparated("]", [&] { Adopt(list, Expression()); });
      return list;
    }
    if (!Accept("{")) FailExpecting("an expression");
    Node dict = Make(Kind::kDict);
    CommaSeparated("}", [&] {
      Adopt(dict, Expression());
      Expect(":");
      Adopt(dict, Expression());
    });
    return dict;
  }

  // Strings that stand side by side are one.
  Node Constant() {
    if (!Peek().value.is(Type::kString)) return Literal(Next().value);
    Text text;
    while (Peek().value.is(Type::kString)) Append(text, Next().value.text());
    return Literal(Value(std::move(text)));
  }

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int depth_ = 0;
  bool in_loop_ = false;
  bool in_macro_ = false;
};

}  // namespace

Node Parse(std::string_view source) { return Parser(source).Run(); }

}  // namespace rote::jinja
