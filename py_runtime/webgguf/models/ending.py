"""The end of a step, which is the same for every architecture: from logits to each sequence's next token."""

from webgguf.graph.builder import Graph
from webgguf.graph.ir import Tensor, Value
from webgguf.step import SAMPLING_RECORD, logprobs_width, mask_words


class Ending:
    def __init__(self, batch: Value, logits: Tensor, context: int, sequences: int, end_ids: tuple[int, ...]) -> None:
        self._batch, self._logits = batch, logits
        self._context, self._sequences, self._end_ids = context, sequences, end_ids
        self._history = Tensor("history", "i32", (sequences * context + 1,), "state").whole()
        self._settings = self._table("settings", "i32", SAMPLING_RECORD.size // 4)
        self._tokens = self._table("tokens", "i32", 1)

    def pick(self, graph: Graph, logits: Value) -> Value:
        batch, settings = self._batch.first_rows(graph.rows), self._settings.first_rows(graph.rows)
        token = graph.keep(graph.sample(logits, batch, self._history, settings), self._tokens.tensor)
        graph.advance(token, batch, self._history, settings, self._end_ids)
        return token

    def entries(self) -> dict[str, Graph]:
        """`steer` leaves the logits as they were, for `logprobs`."""
        rows, vocabulary = self._sequences, self._logits.shape[1]
        steer, logprobs, logits = Graph(rows), Graph(rows), self._logits.whole().first_rows(rows)
        banned, bias = self._table("banned", "i32", mask_words(vocabulary)), self._table("bias", "f32", vocabulary)
        penalties, counts = self._table("penalties", "f32", 2), self._table("counts", "i32", vocabulary)
        steered = steer.steer(logits, self._batch.first_rows(rows), banned, bias, penalties, counts, self._context)
        scores = logprobs.logprobs(logits, self.pick(steer, steered))
        logprobs.keep(scores, self._table("logprobs", "f32", logprobs_width(vocabulary)).tensor)
        return {"steer": steer, "logprobs": logprobs}

    def _table(self, name: str, dtype: str, width: int) -> Value:
        return Tensor(name, dtype, (self._sequences, width), "state").whole()
