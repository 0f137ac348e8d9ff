// A region whose precision is still open. It runs as its gate's task says.
#pragma once

#include "precision/gate.h"
#include "precision/quantizer.h"
#include "runtime/model.h"

namespace ovb::precision {

class Region {
 public:
  using Model = std::shared_ptr<const runtime::Model>;
  using Compile = std::function<Model(Network)>;

  // `compile` treats a network as it would be without the gate, so what stays in float32 is as fast as ever.
  Region(Survey survey, std::shared_ptr<Gate> gate, Compile compile);

  // As Model::run.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, bool is_verifying);

  bool is_rehearsal() const { return gate_->terms().rehearsal; }
  // As the gate's recipe has it.
  Network network();
  Model final_model();

 private:
  Model model();
  std::vector<bool> low_sites() const;
  Model float_model();
  void observe(std::span<const Tensor> inputs, std::span<const Tensor> outputs, bool records);
  void time(std::span<const Tensor> inputs, std::span<const Tensor> outputs);
  void rank(std::span<const Tensor> inputs, std::span<const Tensor> outputs);

  std::shared_ptr<Gate> gate_;
  Quantizer quantizer_;
  Compile compile_;
  Model float_model_;
  std::optional<Observer> observer_;
  Model observing_model_;
  Model switched_model_;
  Model low_model_;
  std::pair<Precision, std::vector<bool>> low_recipe_;
};

}  // namespace ovb::precision
