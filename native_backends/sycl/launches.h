// Which kernels an instruction runs, and on what grids.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "sizes.h"

// `groups` work-groups of `size` work-items, for each of the grid's `rows`.
struct Launch {
  const char *kernel;
  size_t rows, groups, size;
};
using Launches = std::vector<Launch>;

inline Launch each_element(const char *kernel, size_t rows, size_t elements) {
  return {kernel, rows, (elements + WORK_GROUP - 1) / WORK_GROUP, WORK_GROUP};
}

inline Launches project_launches(const Project *op, uint32_t rows, bool stacked) {
  constexpr size_t LEAST_SHARE = 256;  // weights of a row that are worth a sub-group of their own
  constexpr size_t ENOUGH = 8192;      // sub-groups: twice what an Arc A770 runs at once
  bool tiled = !stacked && rows > 1;
  size_t panels = 0, products = tiled ? groups_of(TOKEN_TILE, rows) : rows * products_per_row(op);
  for (const Part &part : op->parts) panels += panels_of(&part);
  size_t shares = std::min(width_of(&op->parts[0].weight) / LEAST_SHARE, ENOUGH / (panels * products));
  return {
      {"stage", rows, inputs_per_row(op), WORK_GROUP},
      {tiled ? "matmul" : "matvec", products, panels, SUB_GROUP * std::clamp<size_t>(shares, 1, SUB_GROUPS)},
  };
}

// `spaces` is how many work-groups have a buffer of their own.
inline Launches launches_of(const uint32_t *instruction, uint32_t rows, uint32_t spaces) {
  const void *operands = instruction + 2;
#define OP(Struct) ((const Struct *)operands)
  switch ((Opcode)instruction[0]) {
    case OP_interleave: return {{"interleave", 1, spaces, WORK_GROUP}};
    case OP_get_rows: return {{"get_rows", rows, groups_of(2 * SUB_GROUP, width_of(&OP(GetRows)->y)), SUB_GROUP}};
    case OP_set_rows:
      return {{"set_rows", rows, OP(SetRows)->source.shape[0] * OP(SetRows)->source.shape[1], SUB_GROUP}};
    case OP_fill: return {each_element("fill", 1, elements_of(&OP(Fill)->target))};
    case OP_copy: {
      const View &target = OP(Copy)->target;
      return {each_element("copy", target.shape[1], bytes_of(target.type, width_of(&target)) / 2)};
    }
    case OP_columns: return {each_element("columns", rows, width_of(&OP(Columns)->y))};
    case OP_map: return {each_element("map", rows, width_of(&OP(Map)->y))};
    case OP_norm: return {{"norm", rows, width_of(&OP(Norm)->x) / width_of(&OP(Norm)->weight), WORK_GROUP}};
    case OP_project: return project_launches(OP(Project), rows, false);
    case OP_project_id: return project_launches(OP(Project), rows, true);
    case OP_rope: return {{"rope", rows, width_of(&OP(Rope)->x) / OP(Rope)->head_dim + OP(Rope)->keys.shape[1], SUB_GROUP}};
    case OP_locate: return {each_element("locate", 1, rows)};
    case OP_attention:
      return {{"attention", rows, width_of(&OP(Attention)->q) / width_of(&OP(Attention)->keys), WORK_GROUP}};
    case OP_layer_norm: return {{"layer_norm", rows, 1, WORK_GROUP}};
    case OP_packed_attention:
      return {{"packed_attention", rows, width_of(&OP(PackedAttention)->q) / OP(PackedAttention)->head_dim, SUB_GROUP}};
    case OP_pool: return {each_element("pool", rows, width_of(&OP(Pool)->y))};
    case OP_route: return {{"route", rows, 1, SUB_GROUP}};
    case OP_mix: return {each_element("mix", rows, width_of(&OP(Mix)->y))};
    case OP_causal_conv: return {each_element("causal_conv", 1, width_of(&OP(CausalConv)->y))};
    case OP_gated_delta: {
      const View &ring = OP(GatedDelta)->ring;
      return {{"gated_delta", 1, ring.shape[1] * groups_of(SUB_GROUP, width_of(&ring)), SUB_GROUP}};
    }
    case OP_ssm_scan: return {each_element("ssm_scan", 1, width_of(&OP(SsmScan)->y))};
    case OP_compress: return {each_element("compress", 1, width_of(&OP(Compress)->y))};
    case OP_index_score: return {{"index_score", rows, groups_of(SUB_GROUP, width_of(&OP(IndexScore)->y)), SUB_GROUP}};
    case OP_top_k: return {{"top_k", rows, 1, WORK_GROUP}};
    case OP_hc_pre: return {each_element("hc_pre", rows, width_of(&OP(HcPre)->y))};
    case OP_hc_comb: return {{"hc_comb", rows, 1, SUB_GROUP}};
    case OP_hc_post: return {each_element("hc_post", rows, width_of(&OP(HcPost)->branch))};
    case OP_steer: return {each_element("steer", rows, width_of(&OP(Steer)->y))};
    case OP_logprobs: return {{"logprobs", rows, 1, WORK_GROUP}};
    case OP_sample: return {{"sample", rows, 1, WORK_GROUP}};
    case OP_advance: return {each_element("advance", 1, rows)};
  }
#undef OP
  throw std::runtime_error("no kernel has opcode " + std::to_string(instruction[0]));
}
