"""Ways to make speculation happen whatever the clock says, and a Qwen3.5 file with a draft block."""

import random

import gguf
import numpy as np

from tests.support.edit_gguf import edited
from tests.support.oracles import transformers_model
from tests.support.tiny import FULL, tiny_gguf
from tests.support.variants import variant
from webgguf.engine.speculation import costs, drafters, speculation


class FixedCosts(costs.Costs):
    def __init__(self, line):
        super().__init__(line)
        self.step.seconds = 1.0

    def verify(self):
        return self._guess

    def record_steps(self, *_):
        pass


def fix_costs(monkeypatch, per_draft=0.001):
    monkeypatch.setattr(speculation, "Costs", lambda _: FixedCosts(costs.Line(1.0, per_draft)))


class Fallible(drafters.Drafter):
    """It knows some whole answers. At random it rests, drafts a few tokens or many, and gets one wrong."""

    def __init__(self, known):
        self._known = known

    def chances(self, member, after, most):
        return [0.9] * min(most, random.Random(len(member.answer.tokens) + after).choice([0, 1, 3, 6, 15]))

    async def draft(self, member, count):
        tokens = member.answer.tokens
        whole = next((each for each in self._known if each[: len(tokens)] == tokens), [])
        rng = random.Random(len(tokens))
        return [token if rng.random() < 0.8 else 3 + token % 7 for token in whole[len(tokens) :][:count]]


def draft_from(engine, known):
    engine._speculation.drafters = lambda: [Fallible(known)]


class WithDraftBlock:
    """transformers drops the block, so it is put together here from that library's layer, as llama.cpp has it."""

    def __init__(self, folder):
        base, rng = variant("qwen35").file, np.random.default_rng(0)
        layer = tiny_gguf(folder, "qwen35", num_hidden_layers=1, layer_types=[FULL])
        self._model, self._layer = transformers_model(base.parent, base), transformers_model(folder, layer).model
        self._norms = 1 + 0.3 * rng.standard_normal((2, 64), np.float32)
        self._joining = rng.standard_normal((64, 128), np.float32) / 8
        stored = {tensor.name: tensor.data for tensor in gguf.GGUFReader(layer).tensors}
        tensors = {name.replace("blk.0", "blk.4"): data for name, data in stored.items() if name.startswith("blk.")}
        own = {"enorm": self._norms[0], "hnorm": self._norms[1], "eh_proj": self._joining}
        own["shared_head_norm"] = stored["output_norm.weight"]
        tensors |= {f"blk.4.nextn.{name}.weight": data for name, data in own.items()}
        keys = {"qwen35.block_count": 5, "qwen35.nextn_predict_layers": 1, "qwen35.attention.recurrent_layers": None}
        self.file = edited(base, folder / "with-draft-block.gguf", keys, tensors)

    def draft(self, tokens, count):
        import torch

        def normed(x, weight):
            return torch.nn.functional.rms_norm(x, [64], torch.tensor(weight), 1e-5)

        with torch.no_grad():
            hidden = self._model.model(torch.tensor([tokens[:-1]])).last_hidden_state[0]
            before, tokens = torch.cat([torch.zeros(1, 64), hidden]), list(tokens)
            for _ in range(count):
                embeddings = self._model.model.embed_tokens(torch.tensor(tokens))
                joined = torch.cat([normed(embeddings, self._norms[0]), normed(before, self._norms[1])], 1)
                last = self._layer(inputs_embeds=(joined @ torch.tensor(self._joining).T)[None]).last_hidden_state[
                    0, -1:
                ]
                tokens.append(int(self._model.lm_head(last).argmax()))
                before = torch.cat([before, last])
        return tokens[-count:]
