"""What each transformers architecture is called in GGUF: its name, its keys and its tensors."""

from webgguf.convert.architectures.bert import Bert, XlmRoberta
from webgguf.convert.architectures.deepseek4 import DeepSeek4
from webgguf.convert.architectures.family import Family
from webgguf.convert.architectures.gemma3 import EmbeddingGemma, Gemma3
from webgguf.convert.architectures.gemma4 import Gemma4
from webgguf.convert.architectures.gpt_oss import GptOss
from webgguf.convert.architectures.granite import Granite, GraniteHybrid, GraniteMoe
from webgguf.convert.architectures.lfm2 import Lfm2, Lfm2Moe
from webgguf.convert.architectures.llama import Llama, Ministral3, Mistral, Mixtral, SmolLM3
from webgguf.convert.architectures.modern_bert import ModernBert
from webgguf.convert.architectures.nomic_bert import NomicBert
from webgguf.convert.architectures.phi3 import Phi3
from webgguf.convert.architectures.qwen import Qwen2, Qwen3, Qwen3Moe
from webgguf.convert.architectures.qwen35 import Qwen35, Qwen35Moe
from webgguf.convert.architectures.settings import require
from webgguf.convert.checkpoint import Json

__all__ = ["ARCHITECTURES", "Family", "family_of"]

ARCHITECTURES: dict[str, type[Family]] = {
    "BertForMaskedLM": Bert,
    "BertForSequenceClassification": Bert,
    "BertModel": Bert,
    "DeepseekV4ForCausalLM": DeepSeek4,
    "Gemma3ForCausalLM": Gemma3,
    "Gemma3ForConditionalGeneration": Gemma3,
    "Gemma3TextModel": EmbeddingGemma,
    "Gemma4ForCausalLM": Gemma4,
    "Gemma4ForConditionalGeneration": Gemma4,
    "GptOssForCausalLM": GptOss,
    "GraniteForCausalLM": Granite,
    "GraniteMoeForCausalLM": GraniteMoe,
    "GraniteMoeHybridForCausalLM": GraniteHybrid,
    "Idefics3ForConditionalGeneration": Llama,
    "Lfm2ForCausalLM": Lfm2,
    "Lfm2MoeForCausalLM": Lfm2Moe,
    "Lfm2VlForConditionalGeneration": Lfm2,
    "LlamaForCausalLM": Llama,
    "Ministral3ForCausalLM": Ministral3,
    "MistralForCausalLM": Mistral,
    "MixtralForCausalLM": Mixtral,
    "ModernBertForMaskedLM": ModernBert,
    "ModernBertForSequenceClassification": ModernBert,
    "ModernBertModel": ModernBert,
    "NomicBertModel": NomicBert,
    "Phi3ForCausalLM": Phi3,
    "Qwen2ForCausalLM": Qwen2,
    "Qwen3ForCausalLM": Qwen3,
    "Qwen3Model": Qwen3,
    "Qwen3MoeForCausalLM": Qwen3Moe,
    "Qwen3_5ForCausalLM": Qwen35,
    "Qwen3_5ForConditionalGeneration": Qwen35,
    "Qwen3_5MoeForCausalLM": Qwen35Moe,
    "Qwen3_5MoeForConditionalGeneration": Qwen35Moe,
    "SmolLM3ForCausalLM": SmolLM3,
    "SmolVLMForConditionalGeneration": Llama,
    "XLMRobertaForMaskedLM": XlmRoberta,
    "XLMRobertaForSequenceClassification": XlmRoberta,
    "XLMRobertaModel": XlmRoberta,
}


def family_of(config: Json) -> Family:
    name = (config.get("architectures") or [config.get("model_type")])[0]
    require("architecture", name, *ARCHITECTURES)
    return ARCHITECTURES[name](config)
