#include "tests/emulator/parser.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/status.h"
#include "tests/emulator/emulator.h"
#include "tests/emulator/global_memory.h"
#include "tests/emulator/wgmma_registers.h"

namespace sardine::emulator {
namespace {

Fault Unknown(std::string_view what) {
  return {Cat("the PTX interpreter does not know ", Quote(what))};
}

// The bits of an integer, or of a float, which PTX writes in hexadecimal.
uint64_t ValueOf(std::string_view token) {
  if (token.starts_with('-')) return -ValueOf(token.substr(1));
  if (token.ends_with('U')) token.remove_suffix(1);
  const bool hex = token.starts_with("0x") || token.starts_with("0f") || token.starts_with("0d");
  uint64_t value = 0;
  const char* end = token.data() + token.size();
  const auto read = std::from_chars(token.data() + (hex ? 2 : 0), end, value, hex ? 16 : 10);
  if (read.ec != std::errc() || read.ptr != end) throw Unknown(token);
  return value;
}

// A token is a word, a string, or one other character.
class Lexer {
 public:
  explicit Lexer(std::string_view text) : rest_(text) { Advance(); }

  std::string_view Peek() const { return next_; }

  std::string_view Take() {
    if (next_.empty()) throw Fault{"the PTX ends too early"};
    const std::string_view taken = next_;
    Advance();
    return taken;
  }

  bool TakeIf(std::string_view token) { return next_ == token && !Take().empty(); }

  void Expect(std::string_view token) {
    if (!TakeIf(token)) throw Unknown(next_);
  }

  int64_t Number() { return static_cast<int64_t>(ValueOf(Take())); }

 private:
  static bool InWord(char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view("_$%.:-").find(c) != std::string_view::npos;
  }

  void Skip(size_t count) { rest_.remove_prefix(std::min(count, rest_.size())); }

  void Advance() {
    for (Skip(rest_.find_first_not_of(" \t\r\n")); rest_.starts_with("//");) {
      Skip(rest_.find('\n'));
      Skip(rest_.find_first_not_of(" \t\r\n"));
    }
    size_t size = std::ranges::find_if_not(rest_, InWord) - rest_.begin();
    if (rest_.starts_with('"')) size = rest_.find('"', 1) + 1;
    next_ = rest_.substr(0, std::max<size_t>(size, 1));
    Skip(next_.size());
  }

  std::string_view rest_;
  std::string_view next_;
};

struct Variable {
  std::string_view name;
  size_t alignment = 0;
  size_t bytes = 0;

  // Gives it the next address that has its alignment and no better one.
  size_t PlaceAfter(size_t& end) const {
    const size_t address = ((end + alignment - 1) / alignment | 1) * alignment;
    end = address + bytes;
    return address;
  }
};

// Such as ".align 8 .b8 name[32]" or ".u64 name".
Variable ReadVariable(Lexer& lexer) {
  const size_t alignment = lexer.TakeIf(".align") ? lexer.Number() : 0;
  const size_t element = ValueOf(lexer.Take().substr(2)) / 8;
  Variable variable = {lexer.Take(), std::max(alignment, element), element};
  if (lexer.TakeIf("[") && !lexer.TakeIf("]")) {
    variable.bytes *= lexer.Number();
    lexer.Expect("]");
  }
  return variable;
}

// An array of bytes, with any initial values.
void ReadGlobal(Lexer& lexer, Module& module) {
  const Variable variable = ReadVariable(lexer);
  const uint64_t address = GlobalMemory::Get().AllocateForever(variable.bytes);
  std::byte* data = GlobalMemory::Get().Find(address, variable.bytes);
  std::fill_n(data, variable.bytes, std::byte{0});
  module.symbols[variable.name] = address;
  if (!lexer.TakeIf("=")) return;
  lexer.Expect("{");
  for (size_t i = 0; i < variable.bytes && !lexer.TakeIf("}"); ++i, lexer.TakeIf(",")) {
    data[i] = static_cast<std::byte>(lexer.Number());
  }
}

const Opcodes& AllOpcodes() {
  static const Opcodes table = [] {
    Opcodes all = {{"bra", {.flow = Flow::kBranch}},
                   {"bra.uni", {.flow = Flow::kBranch}},
                   {"ret", {.flow = Flow::kExit}}};
    AddArithmetic(all);
    AddMemoryInstructions(all);
    AddWarpInstructions(all);
    AddBarriers(all);
    AddBulkCopies(all);
    AddWgmma(all);
    return all;
  }();
  return table;
}

class KernelParser {
 public:
  KernelParser(std::string_view text, const Module& module) : lexer_(text), module_(module) {
    for (int32_t row = 0; row < kernel_.rows; ++row) named_[kSpecialRegisters[row]] = {row};
    for (const auto& [name, address] : module.symbols) named_[name] = Constant(address);
    named_["_"] = NewRows(/*wide=*/true);
    kernel_.shared_base = module.shared_base;
    kernel_.ptx_architecture = module.architecture;
  }

  Kernel Parse() && {
    ReadHeader();
    for (int depth = 1; depth > 0;) {
      const std::string_view token = lexer_.Take();
      if (token == "{" || token == "}") {
        depth += token == "{" ? 1 : -1;
      } else if (token.ends_with(':')) {
        labels_[token.substr(0, token.size() - 1)] = static_cast<int32_t>(kernel_.code.size());
      } else if (token.starts_with('.')) {
        ReadDirective(token);
      } else {
        ReadInstruction(token);
      }
    }
    kernel_.code.push_back({.opcode = {.flow = Flow::kExit}});
    for (const auto& [index, label] : branches_) {
      if (!labels_.contains(label)) throw Unknown(label);
      kernel_.code[index].target = labels_[label];
    }
    WatchWgmmaRegisters(kernel_);
    return std::move(kernel_);
  }

 private:
  void ReadHeader() {
    lexer_.Expect(".entry");
    lexer_.Take();
    lexer_.Expect("(");
    for (; !lexer_.TakeIf(")"); lexer_.TakeIf(",")) {
      lexer_.Expect(".param");
      const Variable parameter = ReadVariable(lexer_);
      const size_t offset = parameter.PlaceAfter(kernel_.parameter_bytes);
      kernel_.parameters.push_back({offset, parameter.bytes});
      named_[parameter.name] = Constant(offset);
    }
    if (lexer_.TakeIf(".maxntid")) {
      kernel_.max_threads = lexer_.Number();
      while (lexer_.TakeIf(",")) kernel_.max_threads *= lexer_.Number();
    }
    if (lexer_.TakeIf(".minnctapersm")) kernel_.min_blocks = lexer_.Number();
    lexer_.Expect("{");
  }

  void ReadDirective(std::string_view directive) {
    if (directive == ".loc") return ReadLocation();
    if (directive == ".reg") {
      const bool wide = lexer_.Take().ends_with("64");
      const std::string_view name = lexer_.Take();
      is_wide_[name] = wide;
      named_.erase(name);
      if (lexer_.TakeIf("<") && lexer_.Number() > 0) lexer_.Expect(">");
    } else if (directive == ".local") {
      const Variable variable = ReadVariable(lexer_);
      named_[variable.name] = Constant(variable.PlaceAfter(kernel_.local_bytes));
    } else if (directive == ".pragma") {
      Lexer words(lexer_.Take().substr(1));
      if (words.TakeIf("used_bytes_mask")) used_bytes_ = words.Number();
    } else {
      throw Unknown(directive);
    }
    lexer_.Expect(";");
  }

  // ptx*.cuh and CUDA's headers only wrap instructions, so their callers are what a reader wants to
  // be shown.
  void ReadLocation() {
    const auto read = [&](bool wanted) {
      const auto file = module_.files.find(lexer_.Number());
      const auto line = static_cast<int32_t>(lexer_.Number());
      lexer_.Number();
      if (wanted && file != module_.files.end())
        std::tie(file_, line_) = std::pair(file->second, line);
    };
    read(true);
    if (!lexer_.TakeIf(",")) return;
    while (!lexer_.TakeIf("inlined_at")) lexer_.Take();
    read(file_.starts_with("ptx") || file_.ends_with(".hpp"));
  }

  void ReadInstruction(std::string_view first) {
    Instruction instruction = {
        .used_bytes = std::exchange(used_bytes_, ~0U), .name = first, .file = file_, .line = line_};
    if (first == "@") {
      instruction.negated = lexer_.TakeIf("!");
      instruction.guard = OperandOf(lexer_.Take());
      instruction.name = lexer_.Take();
    }
    std::string spelling(instruction.name);
    const bool moves = spelling.starts_with("mov.");
    if (spelling.starts_with("bra")) branches_.emplace_back(kernel_.code.size(), lexer_.Take());
    std::vector<Operand>& operands = instruction.operands;
    bool in_results = lexer_.Peek() != "[";
    for (bool in_vector = false; !lexer_.TakeIf(";");) {
      const std::string_view token = lexer_.Take();
      if (token == "{" && moves) spelling += operands.empty() ? " to halves" : " from halves";
      if (token == "{" || token == "}") in_vector = token == "{";
      if (token == "," && !in_vector) in_results = false;
      if (token == "+") {
        operands.back().offset = static_cast<int32_t>(lexer_.Number());
      } else if (std::string_view("{}[],|").find(token) == std::string_view::npos) {
        operands.push_back(OperandOf(token));
        instruction.results += in_results ? 1 : 0;
      }
    }
    auto found = AllOpcodes().find(Cat(spelling, " ", operands.size()));
    if (found == AllOpcodes().end()) found = AllOpcodes().find(spelling);
    if (found == AllOpcodes().end()) throw Unknown(spelling);
    const Opcode& opcode = found->second;
    if (opcode.operands != std::ssize(operands) ||
        (opcode.flow == Flow::kBarrier && first == "@")) {
      throw Unknown(Cat(spelling, " with these operands"));
    }
    instruction.opcode = opcode;
    kernel_.architecture = std::max(kernel_.architecture, opcode.architecture);
    kernel_.needs_clocks |= opcode.needs_clocks;
    kernel_.code.push_back(std::move(instruction));
  }

  // A register gets its rows when it is first used, so those of one loop lie together.
  Operand OperandOf(std::string_view token) {
    if (const auto known = named_.find(token); known != named_.end()) return known->second;
    const std::string_view stem = token.substr(0, token.find_last_not_of("0123456789") + 1);
    const auto declared = is_wide_.find(stem);
    return named_[token] =
               declared == is_wide_.end() ? Constant(ValueOf(token)) : NewRows(declared->second);
  }

  Operand NewRows(bool wide) {
    return {std::exchange(kernel_.rows, kernel_.rows + (wide ? 2 : 1)), wide};
  }

  Operand Constant(uint64_t value) {
    kernel_.constants.push_back({NewRows(/*wide=*/true), value});
    return kernel_.constants.back().operand;
  }

  Lexer lexer_;
  const Module& module_;
  Kernel kernel_;
  std::unordered_map<std::string_view, Operand> named_;
  std::map<std::string_view, bool> is_wide_;  // By a register's name, without its number.
  std::map<std::string_view, int32_t> labels_;
  std::vector<std::pair<size_t, std::string_view>> branches_;
  // For the next instruction.
  std::string_view file_ = "PTX";
  int32_t line_ = 0;
  uint32_t used_bytes_ = ~0U;
};

}  // namespace

Module ParseModule(std::string_view text) {
  Module module;
  const auto for_each = [&](std::string_view start, const auto& read) {
    for (size_t at = 0; (at = text.find(start, at)) != std::string_view::npos;) {
      Lexer lexer(text.substr(at += start.size()));
      read(lexer);
    }
  };
  for_each("\n.global ", [&](Lexer& lexer) { ReadGlobal(lexer, module); });
  // Every array of dynamic shared memory starts at the same address.
  std::vector<std::string_view> shared;
  for_each("\n.extern .shared ", [&](Lexer& lexer) {
    const Variable variable = ReadVariable(lexer);
    shared.push_back(variable.name);
    module.shared_base = std::max<uint64_t>(module.shared_base, variable.alignment);
  });
  for (const std::string_view name : shared) module.symbols[name] = module.shared_base;
  for_each("\n.target sm_", [&](Lexer& lexer) {
    const std::string_view name = lexer.Take();
    module.architecture = static_cast<int>(ValueOf(name.substr(0, name.find_first_of("af"))));
  });
  for_each(".file\t", [&](Lexer& lexer) {
    const int64_t number = lexer.Number();
    std::string_view path = lexer.Take();
    path.remove_suffix(1);
    module.files[number] = path.substr(path.find_last_of("/\"") + 1);
  });
  return module;
}

Kernel ParseKernel(std::string_view text, const Module& module) {
  return KernelParser(text, module).Parse();
}

}  // namespace sardine::emulator
