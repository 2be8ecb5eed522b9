#include "engine/grammar/object_shapes.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"

namespace sardine::grammar {
namespace {

Conjunction AndAll(Conjunction conjunction, const Conjunction& more) {
  conjunction.insert(conjunction.end(), more.begin(), more.end());
  return conjunction;
}

std::vector<std::string_view> NeededNames(const Subschema& schema) {
  std::vector<std::string_view> names(schema.required.begin(), schema.required.end());
  names.insert(names.end(), schema.needed.begin(), schema.needed.end());
  return names;
}

class ObjectMerger {
 public:
  ObjectMerger(Shapes& shapes, const Shapes::Sides& sides, Shapes::Pass pass)
      : shapes_(shapes), budget_(shapes.budget()), sides_(sides), pass_(pass) {}

  // Only the members that must be there, which is all that a proof looks at.
  absl::StatusOr<std::vector<ObjectShape>> Outline() {
    ObjectShape object;
    RETURN_IF_ERROR(Require(object));
    if (object.size.empty() || std::ssize(object.members) > object.size.max) return Objects();
    for (const Subschema* schema : sides_.failed) {
      if (schema->LimitsAllMembers() || schema->order.size() > 1) continue;
      std::vector<std::string_view> missing = NeededNames(*schema);
      budget_.Spend(2 + missing.size());
      std::erase_if(missing, [&](std::string_view name) {
        const Member* member = Find(object, name);
        return member != nullptr && member->needed;
      });
      if (schema->order.empty()) {
        if (missing.empty()) return Objects();
        continue;
      }
      // As with most conditions, there is just one member by which to fail it.
      const std::string& name = schema->order[0];
      if (std::ranges::count(missing, name) < std::ssize(missing)) continue;
      ASSIGN_OR_RETURN(Member * member, Declare(name, object));
      member->value.push_back(Not(schema->properties.at(name)));
      member->needed |= missing.empty();
    }
    return Objects{std::move(object)};
  }

  absl::StatusOr<std::vector<ObjectShape>> Whole() {
    Conjunction names;
    for (const Subschema* schema : sides_.met) names = And(std::move(names), schema->names);
    if (!names.empty()) {
      ASSIGN_OR_RETURN(const std::vector<StringSet> sets, shapes_.Strings(names));
      names_ = StringSet::Union(sets, budget_);
    }
    ObjectShape object;
    for (const Subschema* schema : sides_.met) RETURN_IF_ERROR(DeclareAll(schema->order, object));
    RETURN_IF_ERROR(Require(object));
    for (const Subschema* schema : sides_.met)
      RETURN_IF_ERROR(DeclareAll(schema->mentioned, object));
    RETURN_IF_ERROR(AddOthers(object));
    RETURN_IF_ERROR(SingleOut(object));
    Objects objects = {std::move(object)};
    for (const Subschema* schema : sides_.failed) {
      Objects rest;
      for (ObjectShape& each : objects) RETURN_IF_ERROR(Subtract(std::move(each), *schema, rest));
      objects = std::move(rest);
    }
    for (ObjectShape& each : objects) RETURN_IF_ERROR(Borrow(each));
    return objects;
  }

 private:
  using Member = ObjectShape::Member;
  using Others = ObjectShape::Others;
  using Objects = std::vector<ObjectShape>;

  absl::StatusOr<SharedDfa> Pattern(const Subschema& schema, const std::string& pattern,
                                    Reading reading) {
    absl::StatusOr<SharedDfa> dfa = shapes_.patterns().Find(pattern, Match::kAnywhere, reading);
    if (dfa.ok()) return dfa;
    return Prepend(
        ErrorDetails::Of(FieldOf(schema.source["patternProperties"]), " ", Quote(pattern), " "),
        dfa.status());
  }

  // What the schema asks of that member's value: in every dialect of patterns if the reading is
  // wide, and in any if it is narrow.
  absl::StatusOr<Conjunction> ValueOf(const Subschema& schema, std::string_view name,
                                      Reading reading) {
    budget_.Spend((2 + schema.patterned.size()) * (1 + name.size() / 16));
    Conjunction value;
    const auto found = schema.properties.find(absl::string_view(name.data(), name.size()));
    bool additional = found == schema.properties.end();
    if (!additional) value.push_back(found->second);
    const bool agreed = std::ranges::all_of(name, absl::ascii_isprint);
    for (const auto& [pattern, id] : schema.patterned) {
      ASSIGN_OR_RETURN(const SharedDfa narrow, Pattern(schema, pattern, Reading::kNarrow));
      ASSIGN_OR_RETURN(const SharedDfa wide,
                       Pattern(schema, pattern, agreed ? Reading::kNarrow : Reading::kWide));
      const bool is_wide = reading == Reading::kWide;
      if ((is_wide ? narrow : wide)->Accepts(name)) value.push_back(id);
      if ((is_wide ? wide : narrow)->Accepts(name)) additional = false;
    }
    return And(std::move(value), additional ? schema.additional : kAbsent);
  }

  // Or null. A member has one place in all the objects, unless a subtraction declared it.
  Member* Find(ObjectShape& object, std::string_view name) {
    const auto place = places_.find(name);
    if (place == places_.end()) return nullptr;
    if (place->second < object.members.size() && object.members[place->second].name == name) {
      return &object.members[place->second];
    }
    budget_.Spend(object.members.size() / 4);
    const auto found = std::ranges::find(object.members, name, &Member::name);
    return found == object.members.end() ? nullptr : &*found;
  }

  // The member of that name, which is added if need be.
  absl::StatusOr<Member*> Declare(std::string_view name, ObjectShape& object) {
    if (!budget_.Spend(4)) return budget_.status();
    if (Member* member = Find(object, name)) return member;
    Member member = {.name = name};
    for (const Subschema* schema : sides_.met) {
      const Reading reading = pass_.aim == Shapes::Pass::kProve ? Reading::kWide : Reading::kNarrow;
      ASSIGN_OR_RETURN(const Conjunction value, ValueOf(*schema, name, reading));
      member.value = AndAll(std::move(member.value), value);
    }
    if (!names_.Contains(name)) member.value = {kNothing};
    places_[name] = object.members.size();
    return &object.members.emplace_back(std::move(member));
  }

  absl::Status DeclareAll(const std::vector<std::string>& names, ObjectShape& object) {
    for (const std::string& name : names) RETURN_IF_ERROR(Declare(name, object).status());
    return absl::OkStatus();
  }

  absl::Status Require(ObjectShape& object) {
    for (const Subschema* schema : sides_.met) {
      object.size.Narrow(schema->size);
      for (const std::vector<std::string>* names : {&schema->required, &schema->needed}) {
        for (const std::string& name : *names) {
          ASSIGN_OR_RETURN(Member * member, Declare(name, object));
          member->needed = true;
          member->ordered |= names == &schema->required;
        }
      }
    }
    return absl::OkStatus();
  }

  // Whether to write members that neither a name nor a pattern declares.
  bool WritesUndeclared(const ObjectShape& object) const {
    bool named = false;
    bool patterned = false;
    for (const Subschema* schema : sides_.met) {
      if (schema->additional != kAbsent) return true;
      named |= !schema->order.empty();
      patterned |= !schema->patterned.empty();
    }
    return !patterned && (!named || object.size.min > std::ssize(object.members));
  }

  // Parts all names by the patterns that they match.
  absl::Status AddOthers(ObjectShape& object) {
    struct Part {
      Others others;
      const Subschema* matched = nullptr;  // The last with a pattern that they match.
    };
    std::vector<Part> parts = {{{names_}}};
    for (const Subschema* schema : sides_.met) {
      for (const auto& [pattern, id] : schema->patterned) {
        ASSIGN_OR_RETURN(const SharedDfa narrow, Pattern(*schema, pattern, Reading::kNarrow));
        ASSIGN_OR_RETURN(const SharedDfa wide, Pattern(*schema, pattern, Reading::kWide));
        std::vector<Part> finer;
        for (const auto& [others, matched] : parts) {
          if (!budget_.Spend(20)) return budget_.status();
          const StringSet inside = others.names.Within(narrow, budget_);
          if (!inside.empty()) finer.push_back({{inside, And(others.value, id)}, schema});
          const StringSet outside = others.names.Without(*wide, budget_);
          if (!outside.empty()) finer.push_back({{outside, others.value}, matched});
        }
        parts = std::move(finer);
      }
      for (auto& [others, matched] : parts) {
        if (matched != schema) others.value = And(std::move(others.value), schema->additional);
      }
    }
    for (auto& [others, matched] : parts) {
      if ((matched != nullptr || WritesUndeclared(object)) && !IsNothing(others.value)) {
        object.others.push_back(std::move(others));
      }
    }
    return absl::OkStatus();
  }

  // Declares those of the others that a failed schema treats in a way of their own.
  absl::Status SingleOut(ObjectShape& object) {
    for (const Subschema* schema : sides_.failed) {
      std::vector<std::string_view> names = NeededNames(*schema);
      names.insert(names.end(), schema->order.begin(), schema->order.end());
      for (const std::string_view name : names) {
        if (AmongOthers(object, name)) RETURN_IF_ERROR(Declare(name, object).status());
      }
    }
    return absl::OkStatus();
  }

  // Declares what the other branches do. None of it can undo a subtraction, which has declared all
  // that must not be there. An object with a tag is of a kind that has only its own members.
  absl::Status Borrow(ObjectShape& object) {
    if (sides_.lenders.empty()) return absl::OkStatus();
    for (const Member& member : object.members) {
      if (member.ordered && shapes_.IsTag(member.value)) return absl::OkStatus();
    }
    for (const Subschema* schema : sides_.lenders) {
      for (const std::vector<std::string>* names : {&schema->order, &schema->required}) {
        for (const std::string& name : *names) {
          if (Find(object, name) != nullptr || AmongOthers(object, name)) continue;
          ASSIGN_OR_RETURN(const Member* member, Declare(name, object));
          if (IsNothing(member->value)) object.members.pop_back();
        }
      }
    }
    return absl::OkStatus();
  }

  bool AmongOthers(const ObjectShape& object, std::string_view name) {
    budget_.Spend(1 + object.others.size());
    return std::ranges::any_of(object.others,
                               [&](const Others& others) { return others.names.Contains(name); });
  }

  bool IsNothing(const Conjunction& value) {
    return shapes_.IsEmpty(value, {Shapes::Pass::kProve, 0});
  }
  bool CanFail(const Conjunction& value, SchemaId id) {
    return !shapes_.IsEmpty(And(value, Not(id)), pass_.Below());
  }

  ObjectShape& AddCopy(const ObjectShape& object, Objects& rest) {
    budget_.Spend(10 + 6 * (object.members.size() + object.others.size()));
    return rest.emplace_back(object);
  }

  // Whether all of `object` fails the schema by its size or a member that must be there. One that
  // it does not write anyway is then ruled out for good.
  absl::StatusOr<bool> FailsAlready(ObjectShape& object, const Subschema& schema) {
    const int64_t needed = std::ranges::count(object.members, true, &Member::needed);
    if (std::max<int64_t>(object.size.min, needed) > schema.size.max ||
        object.size.max < schema.size.min) {
      return true;
    }
    std::vector<std::string_view> names = NeededNames(schema);
    for (const Member& member : object.members) {
      if (member.needed) names.push_back(member.name);
    }
    std::optional<std::string_view> unwritten;
    for (const std::string_view name : names) {
      ASSIGN_OR_RETURN(const Conjunction asked, ValueOf(schema, name, Reading::kWide));
      const Member* member = Find(object, name);
      if (member == nullptr) unwritten = name;
      if (member != nullptr && shapes_.IsEmpty(AndAll(member->value, asked))) return true;
    }
    if (!unwritten) return false;
    ASSIGN_OR_RETURN(Member * member, Declare(*unwritten, object));
    member->value = {kNothing};
    return true;
  }

  // Adds what is in `object` and fails the schema.
  absl::Status Subtract(ObjectShape object, const Subschema& schema, Objects& rest) {
    ASSIGN_OR_RETURN(const bool fails, FailsAlready(object, schema));
    ObjectShape marked = object;
    std::vector<std::pair<size_t, SchemaId>> unfit;
    if (!fails) RETURN_IF_ERROR(Mark(schema, marked, unfit));
    const uint64_t clause = marked.clauses & ~object.clauses;
    if (fails || Implied(marked, clause)) {
      AddCopy(object, rest);
      return budget_.status();
    }
    if (schema.size.min > 0) AddCopy(object, rest).size.Narrow({.max = schema.size.min - 1});
    if (schema.size.max != kUnbounded)
      AddCopy(object, rest).size.Narrow({.min = schema.size.max + 1});
    for (const std::string_view name : NeededNames(schema)) {
      if (!Find(object, name)->needed) Find(AddCopy(object, rest), name)->value = {kNothing};
      RETURN_IF_ERROR(budget_.status());
    }
    for (const std::string& name : schema.order) {
      if (Find(object, name) != nullptr) continue;
      ASSIGN_OR_RETURN(Member * member, Declare(name, AddCopy(object, rest)));
      member->value.push_back(Not(schema.properties.at(name)));
      member->needed = true;
      if (shapes_.IsEmpty(member->value, pass_.Below())) rest.pop_back();
    }
    for (const auto& [index, id] : unfit) {
      Member& member = AddCopy(object, rest).members[index];
      member.value.push_back(Not(id));
      member.needed = true;
      RETURN_IF_ERROR(budget_.status());
    }
    const auto meets = [&](const auto& each) { return (each.clauses & clause) != 0; };
    if (std::ranges::any_of(marked.members, meets) || std::ranges::any_of(marked.others, meets)) {
      AddCopy(marked, rest);
    }
    return budget_.status();
  }

  // Whether all that meets some earlier clause meets this one too.
  static bool Implied(const ObjectShape& object, uint64_t clause) {
    uint64_t earlier = object.clauses & ~clause;
    for (const Member& member : object.members) {
      if (!(member.clauses & clause)) earlier &= ~member.clauses;
    }
    for (const Others& others : object.others) {
      if (!(others.clauses & clause)) earlier &= ~others.clauses;
    }
    return earlier != 0;
  }

  // Finds the members by which the object may fail the schema. Those that need only be there make a
  // new clause, or a closed object would be failed in as many ways as it has members. The rest go
  // to `unfit`, by their index, each with what its value would have to fail.
  absl::Status Mark(const Subschema& schema, ObjectShape& object,
                    std::vector<std::pair<size_t, SchemaId>>& unfit) {
    const uint64_t clause = object.clauses + 1;
    if (clause == 0)
      return NotEnforced(schema.source, " among so many schemas that a value must fail");
    std::vector<StringSet> bad_names;
    if (schema.names != kAbsent) {
      ASSIGN_OR_RETURN(bad_names, shapes_.Strings({Not(schema.names)}));
    }
    object.clauses |= clause;
    for (size_t i = 0; i < object.members.size(); ++i) {
      Member& member = object.members[i];
      ASSIGN_OR_RETURN(const Conjunction asked, ValueOf(schema, member.name, Reading::kWide));
      if ((asked.empty() && bad_names.empty()) || IsNothing(member.value)) continue;
      const auto holds = [&](const StringSet& names) { return names.Contains(member.name); };
      if (std::ranges::any_of(bad_names, holds) || shapes_.IsEmpty(AndAll(member.value, asked))) {
        member.clauses |= clause;
        continue;
      }
      for (const SchemaId id : asked) {
        if (CanFail(member.value, id)) unfit.emplace_back(i, id);
      }
    }
    for (size_t i = object.others.size(); i-- > 0;)
      RETURN_IF_ERROR(MarkOthers(i, schema, bad_names, clause, object));
    return budget_.status();
  }

  // Gives the clause to those members of others[index] that fail the schema.
  absl::Status MarkOthers(size_t index, const Subschema& schema,
                          const std::vector<StringSet>& bad_names, uint64_t clause,
                          ObjectShape& object) {
    const Others all = object.others[index];
    const auto mark = [&](const StringSet& names, SchemaId id) {
      if (!budget_.Spend(20) || id == kAbsent || names.empty()) return;
      const bool any_value = shapes_.IsEmpty(And(all.value, id));
      if (any_value && names.dfa == all.names.dfa && names.length == all.names.length) {
        object.others[index].clauses |= clause;
      } else if (any_value || CanFail(all.value, id)) {
        object.others.push_back(
            {names, And(all.value, any_value ? kAbsent : Not(id)), all.clauses | clause, true});
        object.distinct |= !any_value;
      }
    };
    for (const StringSet& bad : bad_names) {
      StringSet names = all.names.Within(bad.dfa, budget_);
      names.length.Narrow(bad.length);
      mark(names, kNothing);
    }
    StringSet additional = all.names;
    for (const auto& [pattern, id] : schema.patterned) {
      ASSIGN_OR_RETURN(const SharedDfa narrow, Pattern(schema, pattern, Reading::kNarrow));
      ASSIGN_OR_RETURN(const SharedDfa wide, Pattern(schema, pattern, Reading::kWide));
      mark(all.names.Within(narrow, budget_), id);
      if (schema.additional != kAbsent) additional = additional.Without(*wide, budget_);
    }
    mark(additional, schema.additional);
    return absl::OkStatus();
  }

  Shapes& shapes_;
  Budget& budget_;
  const Shapes::Sides& sides_;
  const Shapes::Pass pass_;
  StringSet names_;  // Those that propertyNames allows.
  absl::flat_hash_map<std::string_view, size_t> places_;
};

}  // namespace

absl::StatusOr<std::vector<ObjectShape>> MergeObjects(Shapes& shapes, const Shapes::Sides& sides,
                                                      Shapes::Pass pass) {
  const bool whole = pass.aim == Shapes::Pass::kWrite ||
                     (pass.aim == Shapes::Pass::kPrune && pass.depth > 0 && !sides.failed.empty());
  ObjectMerger merger(shapes, sides, pass);
  return whole ? merger.Whole() : merger.Outline();
}

}  // namespace sardine::grammar
