#pragma once

#include <prometheus/histogram.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace sardine::metrics {

// One scrape's values. Most are counted elsewhere already, so they are read for each scrape and not
// kept twice in a registry. A name may be added again with other labels.
class MetricsPage {
 public:
  using Labels = std::vector<prometheus::ClientMetric::Label>;

  void Gauge(const char* name, const char* help, const Labels& labels, double value) {
    Add(name, help, prometheus::MetricType::Gauge, {.label = labels, .gauge = {value}});
  }
  void Counter(const char* name, const char* help, const Labels& labels, double value) {
    Add(name, help, prometheus::MetricType::Counter, {.label = labels, .counter = {value}});
  }
  void Summary(const char* name, const char* help, const Labels& labels, int64_t count,
               double sum) {
    Add(name, help, prometheus::MetricType::Summary,
        {.label = labels,
         .summary = {.sample_count = static_cast<uint64_t>(count), .sample_sum = sum}});
  }
  void Histogram(const char* name, const char* help, const Labels& labels,
                 const prometheus::Histogram& values) {
    Add(name, help, prometheus::MetricType::Histogram,
        {.label = labels, .histogram = values.Collect().histogram});
  }

  // In Prometheus's text format.
  std::string Text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  void Add(const char* name, const char* help, prometheus::MetricType type,
           prometheus::ClientMetric metric) {
    auto family = std::ranges::find(families_, name, &prometheus::MetricFamily::name);
    if (family == families_.end()) family = families_.insert(family, {name, help, type});
    family->metric.push_back(std::move(metric));
  }

  std::vector<prometheus::MetricFamily> families_;
};

}  // namespace sardine::metrics
