// Runner runs a model for one caller at a time: it finds a plan for each stage, binds it to the call's sizes,
// and holds the working memory. Once it has met a plan and has memory enough, a run allocates nothing and
// takes no lock, whatever the sizes.
#pragma once

#include <map>

#include "runtime/plan.h"
#include "runtime/slot.h"

namespace rondel {

class Runner {
 public:
  // With `keeps_memory` the working memory is the runner's own. Otherwise it is borrowed until `release`.
  Runner(const ModelData& model, const PlanSettings& settings, bool keeps_memory);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  const PlanSettings& settings() const { return settings_; }

  // As Model::run, but every input must be given, including the fixed ones.
  void run(std::span<const TensorView> inputs, const Model::Allocate& allocate);
  // Gives back the working memory.
  void release() noexcept;

  // Plans the first stage and takes its working memory, but runs nothing. Inputs need no data. Returns the
  // plan, whose `error` may be set. With `refusals`, plans with errors are collected and looked up there.
  SharedPlan prepare(std::span<const TensorView> inputs, std::vector<SharedPlan>* refusals = nullptr);
  // The dtypes and shapes of the results of the plan that `prepare` has just returned.
  std::span<const TensorView> prepared_results() const { return entry_.results; }
  // Keeps the plans that it meets from now on, even if the model's cache evicts them.
  void keep_plans() { keeps_plans_ = true; }

 private:
  // What the runner has for one stage.
  struct StageState {
    graph::Stage stage;
    std::vector<SharedPlan> plans = {};  // the most recently used first
    bool is_bound = false;               // whether the next three are for the first plan
    std::vector<int64_t> sizes = {};
    Shape result_sizes = {};
    std::vector<TensorView> results = {};  // dtypes and shapes only
    std::vector<void*> addresses = {};     // of the results
    std::vector<TensorView> inputs = {};
    // For a stage that resumes: the arguments and the results of the control flow, and a loop's working
    // values.
    std::vector<Slot> arguments = {};
    std::vector<Slot> returned = {};
    std::vector<TensorView> returned_views = {};
    std::vector<Slot> spares = {};
    int64_t trip = 0;
  };

  // A value that passes from one stage to another.
  struct Saved {
    std::optional<TensorView> view;
    Slot slot;
  };

  StageState& state_of(const graph::Stage& stage);
  const TensorView* find(const StageState& state, graph::Source source) const;
  std::span<const TensorView> inputs_for(StageState& state, const Plan& plan) const;
  bool try_bind(StageState& state, const Plan& plan) const;
  // Binds the stage's plan for the current values, which is made if need be. Its `error` may be set.
  SharedPlan find_plan(StageState& state, std::vector<SharedPlan>* refusals);
  const Plan& bind(StageState& state);
  void take_arena(int64_t nbytes);
  void run_graph(StageState& first, const Model::Allocate& allocate);
  void save_results(StageState& state, const Plan& plan, StageState& next);

  // In control_flow.cc. Each runs the node that the stage resumes from, and fills in its `returned`.
  void run_branch(StageState& state, const graph::Node& node);
  void run_loop(StageState& state, const graph::Node& node, const graph::ControlFlow& flow);
  void set_loop_inputs(StageState& state, const graph::Graph& body, const graph::ControlFlow& flow);
  void make_empty_stacks(StageState& state, const graph::Graph& body, const graph::ControlFlow& flow);

  const ModelData& model_;
  PlanSettings settings_;
  bool keeps_memory_;
  bool keeps_plans_ = false;
  std::span<const TensorView> inputs_;  // of the current run
  StageState entry_;
  std::map<graph::Stage, StageState> later_;
  std::vector<Saved> saved_;  // by ValueId; empty until there is a second stage
  Slot arena_;
};

}  // namespace rondel
