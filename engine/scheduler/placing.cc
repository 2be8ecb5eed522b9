// The part of the scheduler that shares places and pages out, among tenants and then among each
// tenant's requests.
#include <algorithm>
#include <ranges>
#include <utility>

#include "base/integers.h"
#include "base/status.h"
#include "engine/scheduler/scheduler.h"

namespace sardine::scheduler {
namespace {

// A place counts as this many rows that its tenant is about to get. Without it, the tenant that is
// behind would take every free place, and the lead would swing back and forth.
constexpr int64_t kPlaceRows = 64;

}  // namespace

int32_t Scheduler::TurnPlaces() const { return std::max(1, options_.max_sequences / kTurns); }

int64_t Scheduler::PositionsOf(const Sequence& sequence) const {
  return sequence.End() + options_.layout.PositionsOfState();
}

void Scheduler::Count(const Sequence& sequence, int sign) {
  Request& request = *sequence.request;
  for (Holdings* holdings : {&request.holds, &request.tenant->holds, &holds_}) {
    if (sequence.state == State::kWaiting) continue;
    holdings->residents += sign;
    holdings->positions += sign * sequence.counted;
    holdings->places += sequence.state == State::kRunning ? sign : 0;
  }
}

void Scheduler::Relist(Request& request) {
  if (request.waiting.empty() || request.aside) {
    request.tenant->line.erase(request.rank);
  } else {
    request.tenant->line[request.rank] = &request;
  }
}

void Scheduler::Move(Sequence& sequence, State state) {
  Count(sequence, -1);
  sequence.state = state;
  sequence.counted = PositionsOf(sequence);
  Count(sequence, 1);
  const auto list = [&](Line<Sequence>& line, bool in) {
    if (in) line[sequence.rank] = &sequence;
    if (!in) line.erase(sequence.rank);
  };
  list(residents_, state != State::kWaiting);
  list(sequence.request->waiting, state != State::kRunning);
  Relist(*sequence.request);
}

void Scheduler::SetAside(uint64_t id, bool aside) {
  const auto found = requests_.find(id);
  if (found == requests_.end() || found->second.aside == aside) return;
  Request& request = found->second;
  request.aside = aside;
  Relist(request);
  if (!aside || !paged()) return;
  for (const auto& [rank, sequence] : residents_) {
    if (sequence->request == &request) Move(*sequence, State::kPaused);
  }
}

// Brings the counts up to date with what sequences have grown by and computed.
void Scheduler::Tally() {
  for (auto& [id, tenant] : tenants_) {
    tenant.promised = 0;
    tenant.passed = false;
  }
  for (const auto& [rank, sequence] : residents_) {
    Count(*sequence, -1);
    sequence->counted = PositionsOf(*sequence);
    Count(*sequence, 1);
    if (sequence->state == State::kRunning) sequence->tenant().promised += sequence->Gap();
  }
}

int64_t Scheduler::StandingOf(const Tenant& tenant) {
  return tenant.work + tenant.promised + kPlaceRows * tenant.holds.places;
}

// Of those that have a request in line, and have not been passed over for this step.
Scheduler::Tenant* Scheduler::Neediest() {
  Tenant* neediest = nullptr;
  const auto key = [](const Tenant& each) { return std::pair(StandingOf(each), each.arrival); };
  for (auto& [id, tenant] : tenants_) {
    if (tenant.line.empty() || tenant.passed) continue;
    if (neediest == nullptr || key(tenant) < key(*neediest)) neediest = &tenant;
  }
  return neediest;
}

// Whether `request` would be ahead of `other` if that went to the back of the line now.
bool Scheduler::MayPass(const Request& request, const Request& other) const {
  return request.rank.due <= DueOf(other.priority);
}

// The first in line, unless it has its turn's worth of places and a later request has fewer.
Scheduler::Sequence& Scheduler::NextOf(const Tenant& tenant) const {
  const Request* next = tenant.line.begin()->second;
  for (const auto& [rank, request] : tenant.line) {
    if (next->holds.places < TurnPlaces() || !MayPass(*request, *next)) break;
    if (request->holds.places < next->holds.places) next = request;
  }
  return *next->waiting.begin()->second;
}

// The last sequence of the request that holds the most, if that is more than a turn's worth and
// more than `other` would hold with `need`.
Scheduler::Sequence* Scheduler::HogBeside(const Request& other, int64_t need,
                                          Resource resource) const {
  const int64_t turn = resource == Resource::kPlaces
                           ? TurnPlaces()
                           : int64_t{options_.pages} * kernels::kPageTokens / kTurns;
  int64_t most = std::max(turn, other.holds.Of(resource) + need);
  Sequence* hog = nullptr;
  for (const auto& [rank, resident] : std::views::reverse(residents_)) {
    const Request& request = *resident->request;
    if (request.tenant != other.tenant || !resident->Holds(resource)) continue;
    if (request.holds.residents < 2 || request.holds.Of(resource) <= most) continue;
    if (!MayPass(other, request)) continue;
    most = request.holds.Of(resource);
    hog = resident;
  }
  return hog;
}

// The last sequence of the tenant that holds the most, or of a request of its that hogs. A tenant's
// only sequence is spared until it has gained as much as it lost the last time, so every tenant
// gets on. Null if all are spared.
Scheduler::Sequence* Scheduler::Loser(Resource resource) const {
  Sequence* last = nullptr;
  for (const auto& [rank, resident] : std::views::reverse(residents_)) {
    Sequence& sequence = *resident;
    if (!sequence.Holds(resource)) continue;
    if (sequence.request->aside) return &sequence;
    const Holdings& holds = sequence.tenant().holds;
    if (holds.residents == 1 && sequence.computed <= sequence.spared_until) continue;
    if (last == nullptr || holds.Of(resource) > last->tenant().holds.Of(resource)) last = &sequence;
  }
  if (last == nullptr) return nullptr;
  Sequence* hog = HogBeside(*last->request, /*need=*/0, resource);
  return hog != nullptr ? hog : last;
}

// Who must give way to a sequence that finds no place or no pages, if anyone. That leaves the loser
// with no less than the winner, so it cannot claim them back. Nobody gives way in vain, when
// all that other tenants could give is less than the `lack`.
Scheduler::Sequence* Scheduler::DisplacedBy(const Sequence& sequence, Resource resource,
                                            int64_t lack, int32_t budget) const {
  const bool pages = resource == Resource::kPages;
  const int64_t need = pages ? PositionsOf(sequence) : 1;
  Sequence* loser = Loser(resource);
  if (loser != nullptr && loser->request->aside) return loser;
  // Past half of the pool, there would be no room even after the loser had given way.
  const auto fits = [&](const Holdings& holds) {
    return !pages || 2 * (holds.positions + need) <= int64_t{options_.pages} * kernels::kPageTokens;
  };
  const Tenant& own = sequence.tenant();
  if (loser != nullptr && fits(own.holds)) {
    const Tenant& other = loser->tenant();
    const bool behind = own.holds.places == 0 ? own.work <= other.work + budget
                                              : StandingOf(own) + kPlaceRows < StandingOf(other);
    const int64_t level = own.holds.Of(resource) + need;
    if (behind && other.holds.Of(resource) > level) {
      lack -= pages ? loser->counted : 1;
      for (auto each = tenants_.begin(); lack > 0 && each != tenants_.end(); ++each) {
        lack -= std::max<int64_t>(0, each->second.holds.Of(resource) - level - 1);
      }
      if (lack <= 0) return loser;
    }
  }
  return fits(sequence.request->holds) ? HogBeside(*sequence.request, need, resource) : nullptr;
}

// Gives each sequence that has pages `full` ones for all that it knows, and window pages for its
// least chunk. Any one sequence fits in the pool, so work always gets done. False if that takes a
// preemption, which would free nothing while a step holds its pages.
bool Scheduler::Grow() {
  for (auto entry = residents_.begin(); entry != residents_.end();) {
    Sequence& sequence = *entry->second;
    const int32_t next = sequence.computed + ChunkSizes(sequence).begin;
    if (sequence.Gap() <= 0 ||
        (sequence.cache.Reserve(sequence.End()) && sequence.cache.Extend(next) == next)) {
      ++entry;
      continue;
    }
    if (in_flight_ > 0) return false;
    Sequence* loser = Loser(Resource::kPages);
    Preempt(loser != nullptr ? *loser : *residents_.rbegin()->second);
    entry = residents_.lower_bound(sequence.rank);
  }
  return true;
}

void Scheduler::Preempt(Sequence& sequence) {
  if (sequence.state == State::kRunning) sequence.tenant().promised -= sequence.Gap();
  Requeue(sequence);
  ++totals_.preemptions;
}

// For its window to fill, and to grow by a page.
int64_t Scheduler::BlocksClaimedBy(const Sequence& sequence) const {
  return sequence.cache.BlocksWanted(sequence.End(), 1) + options_.layout.BlocksPerPage();
}

// A sequence gets `full` pages for its whole prompt at once. Beside others, it comes only if there
// is room for its window with a whole step's chunk, and for what they claim. A recurrent one
// also leaves room for a snapshot, unless it holds one: without any, no prefix could be shared.
Scheduler::Found Scheduler::FindPages(Sequence& sequence, int32_t budget,
                                      std::optional<int64_t>& claimed) {
  cache::SequenceCache& cache = sequence.cache;
  while (true) {
    if (!claimed) {
      claimed = 0;
      for (const auto& [rank, resident] : residents_) *claimed += BlocksClaimedBy(*resident);
    }
    cache.Reuse(sequence.text(), sequence.wanted);
    const int64_t wanted = cache.BlocksWanted(sequence.End(), residents_.empty() ? 1 : budget);
    const bool spares = !residents_.empty() && cache.committed() == 0;
    const int64_t lack =
        wanted + *claimed + (spares ? pool_.state_blocks() : 0) - pool_.available();
    if (lack <= 0) break;
    cache.Clear();
    Sequence* loser =
        DisplacedBy(sequence, Resource::kPages,
                    lack / options_.layout.BlocksPerPage() * kernels::kPageTokens, budget);
    if (loser == nullptr) return Found::kNone;
    if (in_flight_ > 0) return Found::kAfterStep;
    Preempt(*loser);
    claimed.reset();
  }
  SkipCached(sequence);
  SARDINE_CHECK(cache.Reserve(sequence.End()));
  cache.PublishAhead(sequence.text(), sequence.wanted);
  SARDINE_CHECK(cache.Extend(sequence.computed + 1) > sequence.computed);
  *claimed += BlocksClaimedBy(sequence);
  return Found::kPages;
}

// No fewer than it holds and claims.
int64_t Scheduler::BlocksOf(const Sequence& sequence, int32_t budget) const {
  return options_.layout.BlocksFor(sequence.End(), budget) + options_.layout.BlocksPerPage();
}

// What others can still take, if a sequence is to fit once those that came before it have ended.
int64_t Scheduler::BlocksLeftBy(const Sequence& waiting, int32_t budget) const {
  int64_t left = pool_.capacity() - BlocksOf(waiting, budget);
  for (const auto& [rank, resident] : residents_) {
    if (rank.arrival > waiting.rank.arrival) left -= BlocksOf(*resident, budget);
  }
  return left;
}

// Small sequences cannot keep a large one out. Nobody passes the next in a tenant's line. The
// neediest tenant, while it holds nothing, is passed only by others that hold nothing, and with
// pages that it will not need. False if the step in flight must end first.
bool Scheduler::Admit(int32_t budget) {
  // With no more sequences than tokens, decodes always leave something for a prefill.
  const int32_t places = std::min(options_.max_sequences, budget);
  std::optional<int64_t> claimed;
  const Sequence* blocked = nullptr;
  while (Tenant* tenant = Neediest()) {
    Sequence& sequence = NextOf(*tenant);
    if (blocked != nullptr) {
      const int64_t left = BlocksLeftBy(*blocked, budget);
      if (left <= 0) break;
      tenant->passed = tenant->holds.residents > 0 || BlocksOf(sequence, budget) > left ||
                       sequence.rank.arrival < blocked->rank.arrival;
      if (tenant->passed) continue;
    }
    Sequence* displaced = nullptr;
    if (holds_.places >= places) {
      displaced = DisplacedBy(sequence, Resource::kPlaces, /*lack=*/1, budget);
      // If one that has no place cannot take any, no other tenant can take one from another.
      if (displaced == nullptr && std::ssize(tenants_) > 2 * int64_t{places} &&
          tenant->holds.places == 0) {
        break;
      }
      tenant->passed = displaced == nullptr;
      if (tenant->passed) continue;
    }
    const Found found =
        sequence.state == State::kPaused ? Found::kPages : FindPages(sequence, budget, claimed);
    if (found == Found::kAfterStep) return false;
    if (found == Found::kNone) {
      if (tenant->holds.residents == 0 && blocked == nullptr) blocked = &sequence;
      tenant->passed = true;
      continue;
    }
    if (holds_.places >= places && displaced != nullptr && displaced->state == State::kRunning) {
      displaced->tenant().promised -= displaced->Gap();
      Move(*displaced, State::kPaused);
    }
    Start(sequence, budget);
  }
  ResumePaused(places, budget);
  return true;
}

// Those that wait may need the pages of the paused, which must therefore get to their end.
void Scheduler::ResumePaused(int32_t places, int32_t budget) {
  for (const auto& [rank, sequence] : residents_) {
    if (holds_.places >= places || holds_.places == holds_.residents) break;
    if (sequence->state == State::kPaused && !sequence->request->aside) Start(*sequence, budget);
  }
}

// Admits just what this step can compute whole, and gives the number of rows. The first always
// fits, so none starves.
int32_t Scheduler::AdmitWhole(int32_t budget, double seconds, const StepCost& cost) {
  // While a step runs, a pack with room to spare stays open for those that come meanwhile.
  if (in_flight_ > 0 && std::ssize(sequences_) - holds_.places < options_.max_sequences) {
    int64_t waiting_rows = 0;
    for (const auto& [id, sequence] : sequences_) {
      waiting_rows += sequence.state == State::kWaiting ? sequence.rows : 0;
    }
    if (waiting_rows < budget) return 0;
  }
  std::vector<Sequence*> passed;
  int32_t rows = 0;
  seconds -= cost.OfEmptyStep();
  for (int32_t chosen = 0; chosen < options_.max_sequences && rows < budget;) {
    const Tenant* tenant = Neediest();
    if (tenant == nullptr) break;
    Sequence& sequence = NextOf(*tenant);
    const double time = cost.OfChunk(0, sequence.rows, /*outputs=*/false);
    if (chosen == 0 || (rows + sequence.rows <= budget && time <= seconds)) {
      Start(sequence, budget);
      ++chosen;
      rows += sequence.rows;
      seconds -= time;
      continue;
    }
    if (std::ssize(passed) == kLookAhead) break;
    passed.push_back(&sequence);
    sequence.request->waiting.erase(sequence.rank);
    Relist(*sequence.request);
  }
  for (Sequence* sequence : passed) Move(*sequence, State::kWaiting);
  return rows;
}

// A request's turn ends once it has had a turn's places, or a step's worth of prompts. If it has
// more to start, it then goes to the back of its tenant's line.
void Scheduler::Start(Sequence& sequence, int32_t budget) {
  Request& request = *sequence.request;
  if (sequence.state == State::kWaiting) {
    sequence.spared_until = std::max(sequence.reached, 2 * sequence.reached - sequence.computed);
    if (!sequence.requeued) {
      totals_.prompt_tokens += sequence.known();
      sequence.earlier_rows = request.prompt_rows;
      request.prompt_rows += sequence.Gap();
    }
  }
  Move(sequence, State::kRunning);
  request.tenant->promised += sequence.Gap();
  request.turn_rows += std::max(sequence.Gap(), CeilDiv(budget, TurnPlaces()));
  if (request.turn_rows < budget) return;
  request.turn_rows = 0;
  if (request.waiting.empty()) return;
  request.tenant->line.erase(request.rank);
  request.rank = {DueOf(request.priority), arrivals_++};
  Relist(request);
}

}  // namespace sardine::scheduler
