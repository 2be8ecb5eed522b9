#include <algorithm>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/utf8.h"
#include "server/bench/report.h"

namespace sardine::bench {
namespace {

using Cells = std::vector<std::vector<std::string>>;

constexpr const char* kNothing = "-";

std::string Percent(double share) { return absl::StrFormat("%.1f%%", 100 * share); }

// The first column to the left, and the others to the right.
std::string Aligned(const Cells& cells, std::string_view indent) {
  std::vector<size_t> widths(cells.front().size());
  for (const auto& row : cells) {
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max<size_t>(widths[i], CountChars(row[i]));
  }
  std::string text;
  for (const auto& row : cells) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - CountChars(row[i]), ' ');
      text += i == 0 ? Cat(indent, row[i], padding) : Cat("  ", padding, row[i]);
    }
    text += '\n';
  }
  return text;
}

std::string PercentileCell(const Distribution& distribution, int percent) {
  return distribution.count > 0 ? Figure(distribution.percentiles[percent]) : kNothing;
}

}  // namespace

std::string Figure(double value) {
  const int decimals = value == 0 || value >= 99.95 ? 0
                       : value >= 9.995             ? 1
                       : value >= 0.9995            ? 2
                                                    : 3;
  return absl::StrFormat("%.*f", decimals, value);
}

std::string OneLine(std::string_view text) {
  constexpr size_t kMaxBytes = 300;
  std::string line;
  while (!text.empty() && line.size() < kMaxBytes) {
    const Utf8Unit unit = FirstUnit(text);
    const std::string_view bytes =
        unit.kind == Utf8Unit::kChar ? text.substr(0, unit.size) : kReplacementChar;
    const char32_t c = FirstChar(bytes);
    line += c < 0x20 || (c >= 0x7F && c < 0xA0) ? " " : bytes;
    text.remove_prefix(unit.size);
  }
  return text.empty() ? line : line + "...";
}

std::string LoadName(const Run& run) {
  if (run.rate) return Cat(*run.rate, "/s");
  return Cat(run.clients.value_or(1), run.clients.value_or(1) == 1 ? " client" : " clients");
}

std::vector<std::string> Caveats(const Run& run) {
  constexpr double kLateMs = 10;
  std::vector<std::string> caveats;
  caveats.reserve(run.errors.size());
  for (const auto& [kind, errors] : run.errors) {
    caveats.push_back(
        Cat(errors.count, " failed with ", OneLine(kind), ": ", OneLine(errors.first_message)));
  }
  if (run.abandoned() > 0) {
    caveats.push_back(Cat("interrupted, with ", run.abandoned(), " unfinished and left out"));
  }
  if (run.duration && run.requests == kMaxRequests && run.seconds < *run.duration) {
    caveats.push_back(
        Cat("ended before its --duration, since a run has at most ", kMaxRequests, " requests"));
  }
  if (run.ended_early > 0) {
    caveats.push_back(Cat(run.ended_early, " had fewer tokens than they asked for"));
  }
  if (run.uncounted > 0) {
    caveats.push_back(Cat(run.uncounted, " came without usage, so a chunk was counted as a token, ",
                          "and a prompt of text as none"));
  }
  if (const double late = run.send_lag.percentiles[99]; late > kLateMs) {
    caveats.push_back(
        Cat("1% were sent ", Figure(late), " ms late or more, which their times include; ",
            run.clients ? "--clients may have held them back" : "the harness lacked CPU time"));
  }
  return caveats;
}

std::string RunText(const Run& run) {
  std::string text = Cat(OneLine(run.label), ", ", LoadName(run), ": ", run.completed, " of ",
                         run.requests, " requests in ", Figure(run.seconds), " s\n");
  text += Cat("  ", Figure(run.PerSecond(run.completed)), " requests/s, ");
  if (run.inputs > 0) text += Cat(Figure(run.PerSecond(run.inputs)), " inputs/s, ");
  if (run.output_tokens > 0)
    text += Cat(Figure(run.PerSecond(run.output_tokens)), " output tokens/s, ");
  text += Cat(Figure(run.PerSecond(run.prompt_tokens)), " prompt tokens/s");
  if (const std::optional<double> share = run.CachedShare())
    text += Cat(" (", Percent(*share), " cached)");
  text += '\n';
  if (run.limits.any()) {
    text += Cat("  goodput ", Figure(run.PerSecond(run.good)), " requests/s: ", run.good, " of ",
                run.requests, " met the limits\n");
  }
  Cells cells = {{"ms", "mean", "p50", "p90", "p99", "max"}};
  for (const Metric& metric : kMetrics) {
    const Distribution& distribution = run.*metric.distribution;
    if (distribution.count == 0) continue;
    cells.push_back({metric.name, Figure(distribution.mean)});
    for (const int percent : {50, 90, 99, 100})
      cells.back().push_back(PercentileCell(distribution, percent));
  }
  if (cells.size() > 1) text += Aligned(cells, "  ");
  for (const std::string& caveat : Caveats(run)) text += Cat("  ! ", caveat, "\n");
  return text;
}

Cells ComparisonCells(std::span<const Run> runs) {
  Cells cells(runs.size() + 1);
  const auto add = [&](const std::string& heading,
                       absl::FunctionRef<std::string(const Run&)> cell) {
    if (std::ranges::all_of(runs, [&](const Run& run) { return cell(run) == kNothing; })) return;
    cells[0].push_back(heading);
    for (size_t i = 0; i < runs.size(); ++i) cells[i + 1].push_back(cell(runs[i]));
  };
  const auto add_rate = [&](const std::string& heading, int64_t Run::* count) {
    add(heading, [&](const Run& run) {
      return run.*count > 0 ? Figure(run.PerSecond(run.*count)) : kNothing;
    });
  };
  add("Run", [](const Run& run) {
    return Cat(OneLine(run.label), ", ", LoadName(run), run.best ? " *" : "");
  });
  add_rate("Requests/s", &Run::completed);
  add_rate("Inputs/s", &Run::inputs);
  add_rate("Output/s", &Run::output_tokens);
  add_rate("Prompt/s", &Run::prompt_tokens);
  add("Cached", [](const Run& run) {
    const std::optional<double> share = run.CachedShare();
    return share ? Percent(*share) : kNothing;
  });
  add("Good", [](const Run& run) {
    return run.limits.any() && run.requests > 0 ? Percent(1.0 * run.good / run.requests) : kNothing;
  });
  for (const Metric& metric : kMetrics) {
    for (const int percent : {50, 99}) {
      add(Cat(metric.name, " p", percent),
          [&](const Run& run) { return PercentileCell(run.*metric.distribution, percent); });
    }
  }
  add("Errors", [](const Run& run) { return Cat(run.failed()); });
  return cells;
}

std::string ComparisonText(std::span<const Run> runs) {
  const bool swept = std::ranges::any_of(runs, &Run::best);
  return Cat(Aligned(ComparisonCells(runs), ""), "Times are in ms.",
             swept ? " * is the highest rate that met the limits.\n" : "\n");
}

}  // namespace sardine::bench
