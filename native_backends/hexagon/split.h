// Attention across cores. They form gcd(KV heads, cores) teams, and a team owns a run of KV heads, so that it reads
// only that share of the cache. A team's members then divide the tokens. Teams of one make a split by head, and one
// team makes a split by tokens. The pieces are those that a single core would make, so no bit of the result changes.
#pragma once

#include "device.h"
#include "ops/attention.h"

typedef struct {
  uint32_t first_kv, end_kv;  // the team's heads
  uint32_t member, members;
  uint32_t line_rows;         // the fewest rows of the result that fill whole cache lines
} Share;

INLINE uint32_t common_factor(uint32_t a, uint32_t b) {
  for (uint32_t rest; b; a = b, b = rest) rest = a % b;
  return a;
}

// No two cores write to one line of the result. Heads that end inside a line stay in one team.
static Share share_of(const Worker *worker, const Attention *op) {
  uint32_t kv_heads = op->keys.shape[1], cores = worker->team->threads;
  uint32_t row_bytes = op->y.strides[2] * sizeof(float), line_rows = LINE / common_factor(LINE, row_bytes);
  if ((uintptr_t)row_of(worker, &op->y, 0) % LINE) return (Share){0, worker->index ? 0 : kv_heads, 0, 1, line_rows};
  uint32_t teams = common_factor(kv_heads, cores), lines = width_of(&op->y) * sizeof(float) / LINE;
  bool whole_lines = line_rows == 1 && width_of(&op->y) * sizeof(float) % LINE == 0;
  teams = memory_of(worker)->split_heads && whole_lines ? common_factor(teams, lines) : 1;
  uint32_t members = cores / teams, team = worker->index / members, heads = kv_heads / teams;
  return (Share){team * heads, (team + 1) * heads, worker->index % members, members, line_rows};
}

// Members take blocks of tokens in turn, since a later block sees more keys. A block is whole tiles and whole lines.
static void attend_blocks(const Worker *worker, const Attention *op, Share share, uint32_t group) {
  uint32_t block = group * most(share.line_rows, QUERIES / common_factor(QUERIES, group));
  for (uint32_t kv = share.first_kv; kv < share.end_kv; kv++)
    for (uint32_t query = 0; query < worker->rows * group; query += QUERIES)
      if (query / block % share.members == share.member) attend_tile(worker, op, kv, query);
}

// A decoded token is one row, so members divide the spans of its context too.
static void attend_spans(const Worker *worker, const Attention *op, Share share, uint32_t group) {
  for (uint32_t kv = share.first_kv, turn = 0; kv < share.end_kv; kv++)
    for (uint32_t row = 0; row < worker->rows; row++)
      for (uint32_t span = 0, spans = spans_of(seen_by(worker, op, row)); span < spans; span++)
        if (turn++ % share.members == share.member) attend_span(worker, op, row, kv, span);
  team_barrier(worker->team);
  for (uint32_t row = 0; row < worker->rows; row++) {
    if (row / share.line_rows % share.members != share.member) continue;
    for (uint32_t query = share.first_kv * group; query < share.end_kv * group; query++)
      merge_spans(worker, op, row, query);
  }
}

static void split_attention(const Worker *worker, const Attention *op) {
  uint32_t group = width_of(&op->q) / width_of(&op->keys) / op->keys.shape[1];
  (op->consecutive ? attend_blocks : attend_spans)(worker, op, share_of(worker, op), group);
}
