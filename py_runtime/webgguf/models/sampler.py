"""From logits to each sequence's next token, which is the same for every architecture."""

from webgguf.graph.builder import Graph
from webgguf.graph.ir import Tensor, Value
from webgguf.step import SAMPLING_RECORD, VERIFY_ROWS, logprobs_width, mask_words


class Sampler:
    """Each public method makes one part of an entry."""

    def __init__(self, batch: Value, logits: Tensor, context: int, sequences: int, end_ids: tuple[int, ...]) -> None:
        self._batch, self._logits = batch, logits.whole()
        self._context, self._sequences, self._end_ids = context, sequences, end_ids
        self._history = Tensor("history", "i32", (sequences * context + 1,), "state").whole()
        self._settings = self._table("settings", "i32", SAMPLING_RECORD.size // 4)
        self._tokens = self._table("tokens", "i32", 1)

    def pick(self) -> Graph:
        """For one sequence that has no steering."""
        graph = Graph(1, "pick")
        self._sample_and_advance(graph, self._logits.first_rows(1))
        return graph

    def pick_verified(self, logits: Tensor) -> Graph:
        """A token for every row of `verify`, each with settings of its own. No row advances."""
        graph = Graph(VERIFY_ROWS, "pick_verified")
        settings = Tensor("verified_settings", "i32", (graph.rows, self._settings.width), "state").whole(row_axis=0)
        token = graph.sample(logits.whole(row_axis=0), self._batch.first_rows(graph.rows), self._history, settings)
        graph.keep(token, Tensor("verified_tokens", "i32", (graph.rows, 1), "state"))
        return graph

    def steer(self) -> Graph:
        """It leaves the logits as they were, for `logprobs`."""
        graph, vocabulary = Graph(self._sequences, "steer"), self._logits.width
        banned, bias = self._table("banned", "i32", mask_words(vocabulary)), self._table("bias", "f32", vocabulary)
        penalties, counts = self._table("penalties", "f32", 2), self._table("counts", "i32", vocabulary)
        logits, batch = self._logits.first_rows(graph.rows), self._batch.first_rows(graph.rows)
        self._sample_and_advance(graph, graph.steer(logits, batch, banned, bias, penalties, counts, self._context))
        return graph

    def logprobs(self) -> Graph:
        graph = Graph(self._sequences, "logprobs")
        scores = graph.logprobs(self._logits.first_rows(graph.rows), self._tokens.first_rows(graph.rows))
        graph.keep(scores, self._table("logprobs", "f32", logprobs_width(self._logits.width)).tensor)
        return graph

    def _sample_and_advance(self, graph: Graph, logits: Value) -> None:
        batch, settings = self._batch.first_rows(graph.rows), self._settings.first_rows(graph.rows)
        token = graph.keep(graph.sample(logits, batch, self._history, settings), self._tokens.tensor)
        graph.advance(token, batch, self._history, settings, self._end_ids)

    def _table(self, name: str, dtype: str, width: int) -> Value:
        return Tensor(name, dtype, (self._sequences, width), "state").whole()
