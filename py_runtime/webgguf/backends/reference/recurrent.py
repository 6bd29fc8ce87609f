"""The ops that carry a ring from each token to the next. A row that is done leaves the ring as it is."""

import numpy as np

from webgguf.backends.reference.dense import Array, sigmoid, softmax, softplus
from webgguf.step import Row


def push(ring: Array, cells: int, row: Row, newest: Array) -> Array:
    """Stores a row's vector, and returns those of the last `cells` positions that exist, oldest first."""
    ring[row.cell] = newest
    return ring[row.cell - row.position % cells + np.arange(row.position + 1)[-cells:] % cells]


def causal_conv(
    x: Array,
    taps: Array,
    batch: Array,
    ring: Array,
    y: Array,
    consecutive: bool,
    silu: bool,
    before: Array | None = None,
    after: Array | None = None,
    bias: Array | None = None,
) -> None:
    by_age = taps.reshape(x.shape[1], -1).T
    for index, row in enumerate(Row(*fields) for fields in batch.tolist()):
        recent = push(ring, len(by_age), row, x[index] if before is None else x[index] * before[index])
        y[index] = (recent * by_age[-len(recent) :]).sum(axis=0)
    if bias is not None:
        y += bias
    if silu:
        y *= sigmoid(y)
    if after is not None:
        y *= after


def gated_delta(
    qkv: Array,
    alpha: Array,
    beta: Array,
    rates: Array,
    bias: Array,
    batch: Array,
    ring: Array,
    y: Array,
    consecutive: bool,
    epsilon: float,
) -> None:
    _, heads, _, head = ring.shape
    for index, row in enumerate(Row(*fields) for fields in batch.tolist()):
        qk, v = np.split(qkv[index].reshape(-1, head), [-heads])
        qk = (qk / np.sqrt((qk**2).sum(axis=1, keepdims=True) + epsilon)).reshape(2, -1, head)
        q, k = qk[:, np.arange(heads) % qk.shape[1]]
        memory = ring[row.cell]
        if not row.done:
            decay = np.exp(rates * softplus(alpha[index] + bias))
            memory[:] = memory * decay[:, None, None] if row.position else 0
            surprise = sigmoid(beta[index])[:, None] * (v - np.einsum("hkv,hk->hv", memory, k))
            memory += k[:, :, None] * surprise[:, None]
        y[index] = np.einsum("hkv,hk->hv", memory, q).ravel() / head**0.5


def ssm_scan(
    xbc: Array,
    dt: Array,
    gate: Array,
    rates: Array,
    bias: Array,
    skip: Array,
    batch: Array,
    ring: Array,
    y: Array,
    consecutive: bool,
    groups: int,
) -> None:
    heads = ring.shape[1]
    for index, row in enumerate(Row(*fields) for fields in batch.tolist()):
        x, bc = np.split(xbc[index], [y.shape[1]])
        x, (b, c) = x.reshape(heads, -1), np.repeat(bc.reshape(2, groups, -1), heads // groups, axis=1)
        memory, step = ring[row.cell], softplus(dt[index] + bias)
        if not row.done:
            memory[:] = memory * np.exp(rates * step)[:, None, None] if row.position else 0
            memory += b[:, :, None] * (step[:, None] * x)[:, None]
        y[index] = (np.einsum("hsx,hs->hx", memory, c) + skip[:, None] * x).ravel()
    y *= gate * sigmoid(gate)


def compress(
    x: Array, gate: Array, bias: Array, batch: Array, ring: Array, y: Array, consecutive: bool, ratio: int, halves: int
) -> None:
    y[:] = 0
    for index, row in enumerate(Row(*fields) for fields in batch.tolist()):
        recent = push(ring, halves * ratio, row, np.concatenate([x[index], gate[index] + bias[index]]))
        if (row.position + 1) % ratio == 0:
            recent = recent.reshape(len(recent), 2, halves, -1)
            pool = np.concatenate([recent[:-ratio, :, 0], recent[-ratio:, :, -1]])
            y[index] = (pool[:, 0] * softmax(pool[:, 1], axis=0)).sum(axis=0)
