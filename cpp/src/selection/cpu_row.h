// Selection within one row, on one CPU thread. selection/search.h describes the members.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/serial_team.h"
#include "selection/search.h"

namespace ngramops::detail {

/// Holds the scratch memory for rows of one width, and serves them one after another.
class CpuRow {
 public:
  using Team = SerialTeam;

  CpuRow(int64_t width, DType dtype, bool prefers_last = false);

  const float* values() const { return values_; }
  const Ranking<float>& ranking() const { return ranking_; }
  static int32_t id(uint32_t position) { return static_cast<int32_t>(position); }

  Survey survey(const void* row, const SurveyPlan& plan, bool estimates = false);

  /// After a survey that `estimates`: the logits' weight in units of the best one's, within 2e-4,
  /// or NaN.
  double estimated_weight() const { return estimated_weight_; }
  /// After a survey: the first `count` ranks are among these.
  RankRange candidates(int32_t count);
  void weigh(const Scale& scale, RankRange range);
  Weight total() const { return running_[kOctaves - 1]; }
  Spots spots(const Scale& scale, Weight a, Weight b) const {
    return {spot(scale, a), spot(scale, b)};
  }
  Located locate(const Scale& scale, const Search& search);

  Shortlist& shortlist() { return shortlist_; }

  /// The ranks in the range, in no order. They last until the next call.
  std::span<Rank> members(RankRange range, RankRange next = {});

 private:
  Spot spot(const Scale& scale, Weight target) const;

  int64_t width_, maxima_count_;
  DType dtype_;
  Ranking<float> ranking_;
  std::unique_ptr<float[]> widened_, maxima_;
  std::unique_ptr<uint32_t[]> positions_;
  std::unique_ptr<uint64_t[]> bins_;
  std::vector<float> groups_;
  std::vector<Rank> members_;

  const float* values_ = nullptr;
  float best_ = 0;
  double estimated_weight_ = 0;
  Rank last_usable_ = 0;
  RankRange held_[2];
  int64_t held_count_ = 0;  ///< Of `positions_`, which lists at least the ranks of `held_`.
  Weight running_[kOctaves];
  Shortlist shortlist_;
};

}  // namespace ngramops::detail
