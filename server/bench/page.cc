#include <algorithm>
#include <map>
#include <tuple>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "server/bench/chart.h"
#include "server/bench/report.h"

namespace sardine::bench {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"/>
<meta name="viewport" content="width=device-width, initial-scale=1"/>
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'"/>
<title>sardine bench</title>
<style>
:root { color-scheme: light dark; --ink: #1d2430; --soft: #5d6878; --rule: #e2e6ec; --paper: #fff; --warn: #b3261e }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e4e8ee; --soft: #9aa5b4; --rule: #2e3642; --paper: #14181f; --warn: #ff8a80 }
}
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 1200px; margin: 0 auto; padding: 24px }
h1 { font-size: 24px; margin: 0 0 12px }
h2 { font-size: 18px; margin: 32px 0 4px }
p { color: var(--soft); margin: 4px 0; overflow-wrap: anywhere }
p b { color: var(--ink) }
p.caveat { color: var(--warn) }
.scroll { overflow-x: auto; margin: 16px 0 8px }
table { border-collapse: collapse; width: 100%; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { text-align: right; padding: 5px 8px; border-bottom: 1px solid var(--rule) }
th { color: var(--soft); font-weight: 600; vertical-align: bottom }
td { white-space: nowrap }
th:first-child, td:first-child { text-align: left }
tr.best { font-weight: 700 }
td.bar { min-width: 110px;
  background: linear-gradient(var(--c), var(--c)) no-repeat right 8px bottom 2px / calc((100% - 16px) * var(--share)) 3px }
input { accent-color: var(--c); margin: 0 8px 0 0; vertical-align: -2px }
i { display: inline-block; width: 18px; height: 4px; margin: 0 8px 3px 0; background: var(--c) }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr));
  gap: 20px 32px; margin-top: 12px }
figure { margin: 0; break-inside: avoid }
figcaption { font-weight: 600 }
text { font-size: 12px; fill: var(--soft); text-anchor: middle }
text.y { text-anchor: end }
text.limit { text-anchor: start; fill: var(--warn) }
path.grid { stroke: var(--rule) }
path.limit { stroke: var(--warn); stroke-dasharray: 2 3 }
polyline { fill: none; stroke: var(--c); stroke-width: 2; stroke-linejoin: round }
circle { fill: var(--c); stroke: var(--c); stroke-width: 1.5 }
.tail polyline { stroke-dasharray: 6 4; stroke-width: 1.5 }
.tail circle { fill: var(--paper) }
)";

// The runs that share a label, as indices.
using Series = std::vector<size_t>;

// Each in the order of its load, the closed loops first.
std::vector<Series> SeriesOf(std::span<const Run> runs) {
  std::vector<Series> all;
  std::map<std::string_view, size_t> places;
  for (size_t i = 0; i < runs.size(); ++i) {
    const auto [place, added] = places.try_emplace(runs[i].label, all.size());
    if (added) all.emplace_back();
    all[place->second].push_back(i);
  }
  for (Series& series : all) {
    std::ranges::sort(series, {},
                      [&](size_t i) { return std::tuple(runs[i].rate, runs[i].clients, i); });
  }
  return all;
}

// A series has a hue, and its runs go from light to dark. Alone, it may use more hues.
std::string ColourRules(const std::vector<Series>& all) {
  constexpr std::array<int, 8> kHues = {212, 26, 150, 322, 265, 48, 186, 0};
  std::string css;
  for (size_t s = 0; s < all.size(); ++s) {
    const int hue = kHues[s % kHues.size()] + 17 * (s / kHues.size());
    absl::StrAppendFormat(&css, ".s%d { --c: hsl(%d, 72%%, 48%%) }\n", s, hue);
    for (size_t k = 0; k < all[s].size(); ++k) {
      const double along = all[s].size() == 1 ? 0.5 : k / (all[s].size() - 1.0);
      const bool rainbow = all.size() == 1 && all[s].size() > 1;
      absl::StrAppendFormat(&css,
                            ".r%1$d { --c: hsl(%2$.0f, 72%%, %3$.0f%%) }\n"
                            "body:has(.r%1$d:hover) g.run:not(.r%1$d) { opacity: 0.12 }\n"
                            "body:has(.r%1$d input:not(:checked)) g.r%1$d { display: none }\n",
                            all[s][k], rainbow ? 185 + 205 * along : hue,
                            rainbow ? 50 : 68 - 36 * along);
    }
  }
  return css;
}

std::string RunTitle(const Run& run) { return Cat(OneLine(run.label), ", ", LoadName(run)); }

std::string SettingsHtml(std::span<const Run> runs, const std::vector<Series>& all) {
  std::string html;
  for (size_t s = 0; s < all.size(); ++s) {
    const Run& run = runs[all[s].front()];
    std::string text = Cat(OneLine(run.model), " at ", OneLine(run.server), "; ",
                           OneLine(run.workload), "; seed ", run.seed);
    for (const Metric& metric : kMetrics) {
      if (metric.limit == nullptr) continue;
      if (const auto& limit = run.limits.*metric.limit)
        text += Cat("; ", metric.name, " ≤ ", *limit, " ms");
    }
    html += Cat(R"(<p><i class="s)", s, R"("></i><b>)", EscapeHtml(OneLine(run.label)),
                "</b>: ", EscapeHtml(text), "</p>\n");
  }
  return html;
}

// The tokens that throughput is counted in: the output's, or the prompts' if no run has any.
struct Throughput {
  explicit Throughput(std::span<const Run> runs)
      : output(std::ranges::any_of(runs, [](const Run& run) { return run.output_tokens > 0; })) {}

  double Of(const Run& run) const {
    return run.PerSecond(output ? run.output_tokens : run.prompt_tokens);
  }
  const char* heading() const { return output ? "Output/s" : "Prompt/s"; }
  const char* unit() const { return output ? "output tokens/s" : "prompt tokens/s"; }

  bool output;
};

std::string TableHtml(std::span<const Run> runs, const std::vector<Series>& all) {
  const auto cells = ComparisonCells(runs);
  const Throughput throughput(runs);
  double most = 1e-9;
  for (const Run& run : runs) most = std::max(most, throughput.Of(run));
  std::string html = R"(<div class="scroll"><table><tr>)";
  for (const std::string& heading : cells[0]) html += Cat("<th>", heading, "</th>");
  html += "</tr>\n";
  std::string caveats;
  for (const Series& series : all) {
    for (const size_t i : series) {
      html += Cat(R"(<tr class="r)", i, runs[i].best ? " best" : "",
                  R"("><td><label><input type="checkbox" checked=""/>)",
                  EscapeHtml(cells[i + 1][0]), "</label></td>");
      for (size_t column = 1; column < cells[0].size(); ++column) {
        const std::string bar =
            absl::StrFormat(R"( class="bar" style="--share: %.3f")", throughput.Of(runs[i]) / most);
        html += Cat("<td", cells[0][column] == throughput.heading() ? bar : "", ">",
                    cells[i + 1][column], "</td>");
      }
      html += "</tr>\n";
      for (const std::string& caveat : Caveats(runs[i])) {
        caveats += Cat(R"(<p class="caveat">)", EscapeHtml(Cat(RunTitle(runs[i]), ": ", caveat)),
                       "</p>\n");
      }
    }
  }
  const bool swept = std::ranges::any_of(runs, &Run::best);
  return Cat(html,
             "</table></div>\n<p>Times are in milliseconds; output and prompt are in tokens. ",
             swept ? "* is the highest rate that met the limits. " : "",
             "Point at a row to pick out its curves, or untick it to hide them.</p>\n", caveats);
}

// The limit on a metric, if all runs that have one agree.
std::optional<double> SharedLimit(std::span<const Run> runs, const Metric& metric) {
  std::optional<double> shared;
  if (metric.limit == nullptr) return shared;
  for (const Run& run : runs) {
    const std::optional<double>& limit = run.limits.*metric.limit;
    if (limit && shared && *limit != *shared) return std::nullopt;
    if (limit) shared = limit;
  }
  return shared;
}

std::string Section(std::string_view title, std::string_view about,
                    const std::vector<Chart>& charts) {
  std::string html;
  for (const Chart& chart : charts) html += ChartHtml(chart);
  if (html.empty()) return html;
  return Cat("<h2>", title, "</h2><p>", about, R"(</p><div class="charts">)", html, "</div>\n");
}

// Each series' open loops against their rate, or its closed loops against their clients.
std::string LoadSection(std::span<const Run> runs, const std::vector<Series>& all, bool open) {
  const auto belongs = [&](size_t i) { return runs[i].rate.has_value() == open; };
  if (std::ranges::none_of(
          all, [&](const Series& series) { return std::ranges::count_if(series, belongs) > 1; })) {
    return "";
  }
  const std::string x_label = open ? "requests/s offered" : "clients";
  const auto add_lines = [&](Chart& chart, std::string_view name, bool tail,
                             absl::FunctionRef<std::optional<double>(const Run&)> value) {
    for (size_t s = 0; s < all.size(); ++s) {
      Line line = {.name = Cat(OneLine(runs[all[s][0]].label), ", ", name),
                   .classes = Cat("s", s, tail ? " tail" : ""),
                   .dots = true};
      for (const size_t i : all[s]) {
        const std::optional<double> y = belongs(i) ? value(runs[i]) : std::nullopt;
        if (y) line.points.push_back({runs[i].rate.value_or(runs[i].clients.value_or(1)), *y});
      }
      chart.lines.push_back(std::move(line));
    }
  };
  const Throughput throughput(runs);
  std::vector<Chart> charts = {{"Throughput", x_label, throughput.unit()},
                               {"Goodput", x_label, "requests/s within the limits"}};
  add_lines(charts[0], throughput.unit(), false,
            [&](const Run& run) { return std::optional(throughput.Of(run)); });
  add_lines(charts[1], "goodput", false, [](const Run& run) {
    return run.limits.any() ? std::optional(run.PerSecond(run.good)) : std::nullopt;
  });
  for (const Metric& metric : kMetrics) {
    charts.push_back({metric.title, x_label, "ms", {}, SharedLimit(runs, metric), true});
    for (const int percent : {50, 99}) {
      add_lines(charts.back(), Cat("p", percent), percent == 99, [&](const Run& run) {
        const Distribution& distribution = run.*metric.distribution;
        return distribution.count > 0 ? std::optional(distribution.percentiles[percent])
                                      : std::nullopt;
      });
    }
  }
  return Section(
      open ? "As the rate rises" : "As clients are added",
      "Each point is a run. Among times, solid lines are medians and dashed ones 99th percentiles.",
      charts);
}

std::string DistributionSection(std::span<const Run> runs) {
  const auto line_of = [&](size_t i) { return Line{RunTitle(runs[i]), Cat("run r", i)}; };
  std::vector<Chart> charts;
  for (const Metric& metric : kMetrics) {
    charts.push_back({metric.title, "percentile", "ms", {}, SharedLimit(runs, metric), true});
    for (size_t i = 0; i < runs.size(); ++i) {
      const Distribution& distribution = runs[i].*metric.distribution;
      Line& line = charts.back().lines.emplace_back(line_of(i));
      for (int percent = 0; percent <= 100 && distribution.count > 0; ++percent) {
        line.points.push_back({1.0 * percent, distribution.percentiles[percent]});
      }
    }
  }
  charts.push_back({"Throughput through the run", "seconds", "output tokens/s"});
  for (size_t i = 0; i < runs.size(); ++i) {
    const std::vector<double>& timeline = runs[i].timeline;
    Line& line = charts.back().lines.emplace_back(line_of(i));
    for (size_t part = 0; part < timeline.size(); ++part) {
      line.points.push_back({(part + 0.5) * runs[i].seconds / timeline.size(), timeline[part]});
    }
  }
  return Section("Within each run", "Each curve is a run, in the colour of its row.", charts);
}

}  // namespace

std::string ReportPage(std::span<const Run> runs) {
  const std::vector<Series> all = SeriesOf(runs);
  return Cat(kHead, ColourRules(all), "</style></head><body>\n<h1>sardine bench</h1>\n",
             SettingsHtml(runs, all), TableHtml(runs, all), LoadSection(runs, all, false),
             LoadSection(runs, all, true), DistributionSection(runs), "</body></html>\n");
}

}  // namespace sardine::bench
