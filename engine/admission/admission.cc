#include "engine/admission/admission.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/busy.h"

namespace sardine::admission {
namespace {

// Requests are planned to end within this share of their time, since a forecast is not exact.
constexpr double kTarget = 0.85;
// These three are shares of a request's whole time too. It is to end at least this long before.
constexpr double kMargin = 0.05;
constexpr double kMostInACrowd = 0.7;
constexpr double kMostForLength = 0.5;
// A request is given up on only if it is expected to take this many times what it has left. One
// that is under way and a little late keeps others from starting instead, and so catches up.
constexpr double kLate = 1.1;
constexpr double kLateUnderWay = 2;
// A client that stays this many times as long as expected has no deadline.
constexpr double kOutstayed = 1.25;
// Even an idle server refuses what takes this many times its deadline, unless its prices are old.
constexpr double kHopeless = 2;
constexpr double kFreshSeconds = 60;
constexpr double kLongestRetry = 60;
constexpr int64_t kLeastSteps = 4;
constexpr int64_t kLeastRows = 256;
constexpr double kSpeedMemorySeconds = 2;
constexpr double kNegligibleShare = 0.01;
// A plan costs time for each request. So a long queue that gets no arrivals, and has nothing set
// aside, is planned less often.
constexpr double kPlanSecondsEach = 0.0005;

std::string Seconds(double seconds) { return absl::StrFormat("%.3g s", seconds); }

}  // namespace

bool Admission::Informed() const { return steps_ >= kLeastSteps && rows_ >= kLeastRows; }

void Admission::NoteStep(const kernels::Batch& batch, double predicted, double took,
                         const scheduler::StepCost& cost) {
  rows_ += batch.rows();
  deepest_ = std::max(deepest_, std::ranges::max(batch.key_lengths));
  if (++steps_ >= kLeastSteps) {  // The first predictions are guesses.
    const double kept = std::exp(-took / kSpeedMemorySeconds);
    predicted_ = kept * predicted_ + predicted;
    took_ = kept * took_ + took;
    for (auto& [id, tenant] : tenants_) tenant.served *= kept;
  }
  cost_ = cost.Times(predicted_ > 0 ? took_ / predicted_ : 1);
  pace_ = PaceOf(capacity_, cost_);
}

// The price of attention is a guess for contexts far longer than any so far. If it were too high,
// they would be refused and it would never be learned.
Work Admission::WorkOf(const Workload& load, const Progress& done, int32_t length) const {
  const int64_t context = load.positions / load.prompts + length;
  const double known = std::min(1.0, 2.0 * deepest_ / static_cast<double>(context));
  return WorkLeft(load, done, length, capacity_, cost_.Times(1, known));
}

// A deadline that the request could not meet even alone says little. It may end early, its client
// may want only the start of a stream, or it may be more patient than the others of its tenant.
std::optional<Admission::Goal> Admission::GoalOf(const Tenant& tenant, const Entry& entry,
                                                 double now) const {
  const Applicant& who = entry.applicant;
  const double own = who.deadline - who.arrived;
  const double age = now - who.arrived;
  const double to_end = (who.streams ? tenant.for_stream_end : tenant.for_reply).Limit(now);
  const double to_start = who.streams ? tenant.for_reply.Limit(now) : INFINITY;
  if (std::min({own, to_end, to_start}) == INFINITY) return std::nullopt;

  const Work whole = WorkOf(who.load, {}, entry.length.mean);
  const auto holds = [&](double learned, const Work& work) {
    return pace_.Alone(work) <= learned && age <= kOutstayed * learned ? learned : INFINITY;
  };
  const bool certain = !who.streams && who.load.least_tokens == who.load.most_tokens;
  double allowed = std::min(certain || pace_.Alone(whole) <= kTarget * own ? own : INFINITY,
                            holds(to_end, whole));
  Work work = entry.work;
  const double first = std::min(own, holds(to_start, whole.UpToFirstToken()));
  if (first < kTarget * allowed && entry.done.tokens + entry.done.ended == 0) {
    allowed = first;
    work = work.UpToFirstToken();
  }
  if (allowed == INFINITY) return std::nullopt;
  // Planning for a long answer must leave each step time to be efficient.
  Work longest = work;
  if (work.steps > 0 && entry.length.high > entry.length.mean) {
    const double most = kMostForLength * allowed / pace_.full_step - (whole.steps - work.steps);
    longest.steps = std::max(work.steps, std::min(most, WorkOf(entry, entry.length.high).steps));
  }
  return Goal{work, longest, allowed, allowed - age, /*learned=*/allowed < own};
}

Rivals Admission::RivalsOf(const Tenant& tenant) const {
  Rivals rivals = {.pace = pace_};
  for (const auto& [id, other] : tenants_) {
    if (&other == &tenant) continue;
    Backlog& backlog =
        rivals.backlogs.emplace_back(other.entries.empty() ? Backlog() : other.backlog);
    backlog.share = other.served / std::max(took_, kSpeedMemorySeconds / 2);
  }
  return rivals;
}

// What a request should have left when it starts. With less, few others could share its steps.
double Admission::TimeInACrowd(const Goal& goal, const Rivals& rivals) const {
  const double in_full_steps = goal.work.prompts + (goal.longest.steps + 1) * pace_.full_step;
  return std::max(pace_.Alone(goal.work), std::min(rivals.Stretch(goal.longest, in_full_steps),
                                                   kMostInACrowd * goal.allowed));
}

// Drafts can save most steps, so only the rows count.
absl::Status Admission::CheckPossible(const Entry& entry, double now) const {
  const Applicant& who = entry.applicant;
  const double least = WorkOf(entry, who.streams ? 0 : who.load.least_tokens).Total();
  const double allowed = who.deadline - who.arrived;
  if (least <= kHopeless * allowed || now - last_progress_ > kFreshSeconds) return absl::OkStatus();
  return absl::DeadlineExceededError(Cat("the request would take about ", Seconds(least),
                                         " even alone, and its deadline is in ", Seconds(allowed)));
}

// A tenant with nothing in hand is refused only what would miss even at its shortest.
absl::Status Admission::CheckInTime(const Tenant& tenant, const Entry& entry,
                                    const Forecast& forecast, double now) const {
  std::optional<Goal> goal = GoalOf(tenant, entry, now);
  if (!goal) return absl::OkStatus();
  if (tenant.entries.empty()) {
    const double least = WorkOf(entry, entry.applicant.load.least_tokens).steps;
    goal->work.steps = std::min(goal->work.steps, least);
  }
  const Rivals rivals = RivalsOf(tenant);
  double expected = rivals.Stretch(goal->work, forecast.Of(goal->work));
  if (forecast.Endangers(entry.work)) {
    // The last of a burst has the steps to itself.
    const bool lasting = now - tenant.last_refusal < goal->allowed;
    const double own = lasting ? TimeInACrowd(*goal, rivals) : pace_.Alone(goal->work);
    expected = std::max(expected, rivals.Stretch({}, forecast.total()) + own);
  }
  const double excess = expected - (goal->left - (1 - kTarget) * goal->allowed);
  constexpr double kNoDelay = 1.05;
  if (excess <= 0 || expected <= kNoDelay * pace_.Alone(goal->work)) return absl::OkStatus();
  const std::chrono::seconds retry(std::lround(std::ceil(std::min(excess, kLongestRetry))));
  return BusyFor(retry, "the server is overloaded: the request is not likely to be served ",
                 goal->learned ? "in the " : "within its deadline of ", Seconds(goal->allowed),
                 goal->learned ? " after which clients have been leaving" : "");
}

absl::Status Admission::Accept(uint64_t id, const Applicant& applicant, double now) {
  if (now - planned_at_ >= kPlanSeconds || entries_.empty()) Forget(now);
  Tenant& tenant = tenants_[applicant.tenant];
  Entry entry = {.applicant = applicant, .length = lengths_.Expect(applicant.load)};
  const Rank rank = {applicant.due, id};
  const bool timed = applicant.deadline < INFINITY;
  if (Informed() &&
      (timed || deadlines_ > 0 || !tenant.for_reply.empty() || !tenant.for_stream_end.empty())) {
    entry.work = WorkOf(entry, entry.length.mean);
    if (timed) RETURN_IF_ERROR(CheckPossible(entry, now));
    if (now - planned_at_ >= kPlanSeconds) Plan(now);
    const bool last = tenant.entries.empty() || tenant.entries.rbegin()->first < rank;
    if (!last || !tenant.forecast) tenant.forecast = Judge(tenant, rank, now);
    const absl::Status in_time = CheckInTime(tenant, entry, *tenant.forecast, now);
    if (in_time.ok()) {
      JudgeOne(tenant, entry, RivalsOf(tenant), *tenant.forecast, now);
      tenant.backlog.Add(entry.work);
      changed_ = true;
    }
    if (!last) tenant.forecast.reset();
    if (!in_time.ok()) {
      tenant.last_refusal = now;
      tenant.for_reply.NoteRefused(now);
      tenant.for_stream_end.NoteRefused(now);
      return in_time;
    }
  } else {
    planned_at_ = -INFINITY;
  }
  deadlines_ += timed ? 1 : 0;
  entries_[id] = {&tenant, &tenant.entries.emplace(rank, entry).first->second};
  return absl::OkStatus();
}

void Admission::NoteProgress(uint64_t id, const Progress& more, double now) {
  const auto [tenant, entry] = entries_.at(id);
  entry->done.prompt_rows += more.prompt_rows;
  entry->done.prompt_tokens += more.prompt_tokens;
  entry->done.tokens += more.tokens;
  last_progress_ = now;
  const Applicant& who = entry->applicant;
  const auto context = static_cast<int32_t>(who.load.positions / who.load.prompts);
  tenant->served += static_cast<double>(more.prompt_rows) * cost_.OfChunk(0, 1, who.load.scored) +
                    static_cast<double>(more.tokens) * cost_.OfChunk(context, 1, /*outputs=*/true);
  // A stream of several prompts begins with its first token too.
  if (who.streams && more.tokens > 0 && !std::exchange(entry->flowing, true)) {
    tenant->for_reply.NoteServed(now, now - who.arrived);
    // It may have been set aside during this step.
    changed_ |= std::exchange(entry->verdict, Verdict::kRuns) != Verdict::kRuns;
  }
}

void Admission::NoteChoiceEnd(uint64_t id, int32_t length) {
  Entry& entry = *entries_.at(id).second;
  if (entry.applicant.load.choices == 0) return;
  ++entry.done.ended;
  entry.done.tokens = std::max<int64_t>(0, entry.done.tokens - length);
  lengths_.Add(entry.applicant.load, length);
}

void Admission::Remove(uint64_t id, Ending ending, double now) {
  const auto [tenant, entry] = entries_.extract(id).mapped();
  const Applicant& who = entry->applicant;
  Patience& patience = entry->flowing ? tenant->for_stream_end : tenant->for_reply;
  if (ending == Ending::kAnswered) patience.NoteServed(now, now - who.arrived);
  // One that stays until about its own deadline tells nothing of the others.
  const bool early = now - who.arrived < kTarget * (who.deadline - who.arrived);
  if (ending == Ending::kClientLeft && early) patience.NoteLeft(now, now - who.arrived);
  deadlines_ -= who.deadline < INFINITY ? 1 : 0;
  set_aside_ -= entry->aside ? 1 : 0;
  tenant->entries.erase({who.due, id});
  if (set_aside_ > 0 || tenant->entries.empty()) planned_at_ = -INFINITY;
  if (!entries_.empty()) return;
  predicted_ = took_ = 0;
  for (auto& [other_id, other] : tenants_) other.served = 0;
}

void Admission::Forget(double now) {
  for (auto& [id, tenant] : tenants_) {
    tenant.for_reply.ForgetIfOver(now, entries_.empty());
    tenant.for_stream_end.ForgetIfOver(now, entries_.empty());
  }
  std::erase_if(tenants_, [&](const auto& each) {
    const Tenant& tenant = each.second;
    return tenant.entries.empty() && tenant.served <= kNegligibleShare * took_ &&
           tenant.for_reply.empty() && tenant.for_stream_end.empty();
  });
}

void Admission::LearnPatience(Tenant& tenant, double now) {
  for (const bool flowing : {false, true}) {
    Patience& patience = flowing ? tenant.for_stream_end : tenant.for_reply;
    if (!patience.has_news()) continue;
    std::vector<double> ages;
    for (const auto& [rank, entry] : tenant.entries) {
      if (entry.flowing == flowing) ages.push_back(now - entry.applicant.arrived);
    }
    patience.Learn(ages);
  }
}

void Admission::Plan(double now) {
  planned_at_ = now;
  changed_ = true;
  for (auto& [id, tenant] : tenants_) {
    LearnPatience(tenant, now);
    tenant.backlog = {};
    for (auto& [rank, entry] : tenant.entries) {
      entry.work = WorkOf(entry, entry.length.mean);
      if (entry.verdict != Verdict::kLate) tenant.backlog.Add(entry.work);
    }
  }
  for (auto& [id, tenant] : tenants_) tenant.forecast = Judge(tenant, {INT64_MAX, 0}, now);
}

// Of the entries that are under way, and then of the others before `end`.
Forecast Admission::Judge(Tenant& tenant, Rank end, double now) const {
  Forecast forecast(pace_);
  if (tenant.entries.empty()) return forecast;
  const Rivals rivals = RivalsOf(tenant);
  std::vector<Entry*> others;
  for (auto& [rank, entry] : tenant.entries) {
    if (entry.UnderWay()) {
      JudgeOne(tenant, entry, rivals, forecast, now);
    } else if (rank < end) {
      others.push_back(&entry);
    }
  }
  for (Entry* entry : others) JudgeOne(tenant, *entry, rivals, forecast, now);
  return forecast;
}

// A stream that has begun is never set aside, since its client would see it stall. Nor is any other
// request that has begun, unless its tenant is overloaded: it may end sooner than is expected.
void Admission::JudgeOne(const Tenant& tenant, Entry& entry, const Rivals& rivals,
                         Forecast& forecast, double now) const {
  const std::optional<Goal> goal = GoalOf(tenant, entry, now);
  const bool under_way = entry.UnderWay();
  double target = INFINITY;
  bool late = false;
  const bool learned = goal && goal->learned;
  const bool overloaded = goal && now - tenant.last_refusal < goal->allowed;
  if (goal) {
    late = rivals.Stretch(goal->work, forecast.Of(goal->work)) >
           (under_way ? kLateUnderWay : kLate) * goal->left;
    if (!under_way && overloaded) {
      late |= goal->left < std::min(goal->allowed * kTarget, TimeInACrowd(*goal, rivals));
    }
    const double limit = kTarget * goal->left - kMargin * goal->allowed;
    if (!late) target = rivals.Allow(goal->longest, forecast.Of(goal->longest), limit);
  }
  entry.verdict = Verdict::kRuns;
  if (late && !entry.flowing && (!under_way || overloaded || learned)) {
    entry.verdict = Verdict::kLate;
  } else if (!under_way && forecast.Endangers(entry.work)) {
    entry.verdict = Verdict::kDelayed;
    forecast.AddDelayed(entry.work);
  } else {
    forecast.Add(entry.work, goal ? goal->longest : entry.work, target);
  }
}

std::vector<std::pair<uint64_t, bool>> Admission::Review(double now) {
  const auto doubts = [](const auto& each) {
    return !each.second.for_reply.empty() || !each.second.for_stream_end.empty();
  };
  const double rest = set_aside_ > 0 ? 0 : kPlanSecondsEach * static_cast<double>(entries_.size());
  if (now - planned_at_ >= std::max(kPlanSeconds, rest) && Informed() &&
      (deadlines_ + set_aside_ > 0 || std::ranges::any_of(tenants_, doubts))) {
    Forget(now);
    Plan(now);
  }
  std::vector<std::pair<uint64_t, bool>> changes;
  if (!std::exchange(changed_, false)) return changes;
  const bool any_runs = std::ranges::any_of(
      entries_, [](const auto& each) { return each.second.second->verdict == Verdict::kRuns; });
  set_aside_ = 0;
  for (auto& [id, tenant] : tenants_) {
    for (auto& [rank, entry] : tenant.entries) {
      const bool aside = any_runs && entry.verdict != Verdict::kRuns;
      if (std::exchange(entry.aside, aside) || aside) changes.emplace_back(rank.second, aside);
      set_aside_ += aside ? 1 : 0;
    }
  }
  return changes;
}

}  // namespace sardine::admission
