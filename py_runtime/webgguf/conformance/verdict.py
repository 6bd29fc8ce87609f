"""What one adapter's results come to, in plain words, and what to do about it."""

from collections import Counter
from typing import Any, Literal, NamedTuple

from webgguf.conformance.report import MAX_MEAN_KL, Entry, is_users

AVOID = {
    "webgpu": 'Until it passes, run models on WASM: `--backend wasm`, or "Back end" in the chat page\'s settings.',
    "native": "Until it passes, run models on the CPU: `--backend cpu`.",
}
REPEAT = "Update the driver, and the browser if there is one. Then try again with the commands below."
ENDINGS = {"hung": "The run hung", "lost": "The device was lost", "error": "The run met an error"}


class Verdict(NamedTuple):
    kind: Literal["pass", "fail", "open"]  # "open" where the run shows neither
    headline: str
    totals: str
    advice: list[str]


def verdict_of(entry: Entry) -> Verdict:
    checks = entry["cases"] + entry["models"]
    counts = Counter(check["status"] for check in checks)
    ran = counts["pass"] + counts["fail"]
    totals = f"{ran:,} ran: {counts['pass']:,} passed and {counts['fail']:,} failed." if ran else "0 ran."
    if counts["skip"]:
        totals += f" {counts['skip']:,} skipped, because {_reasons_to_skip(entry)}."
    avoid = AVOID["webgpu" if entry["backend"] == "webgpu" else "native"]
    wrong_models = [model for model in entry["models"] if model["status"] == "fail" and is_users(model)]

    if counts["fail"] > len(wrong_models):
        return Verdict("fail", "Not fit to use: this adapter gives wrong results.", totals, [REPEAT, avoid])
    if wrong_models:
        (model, *_) = wrong_models
        remedy = "Load it with `--precision f32`, in which it passed." if _right_in_f32(model) else avoid
        return Verdict("fail", f"Not fit for {model['name']}: that model gives wrong results here.", totals, [remedy])
    if entry["status"] in ENDINGS:
        headline = f"{ENDINGS[entry['status']]}, so this adapter is not shown to be fit to use."
        return Verdict("fail", headline, totals, [f"The cause: {entry['problem']}", REPEAT, avoid])
    if entry["status"] == "unavailable":
        advice = "Models run on WASM in this browser. To use the GPU, take a browser that has WebGPU, over https."
        return Verdict("open", f"Nothing was checked: {entry['problem']}.", totals, [advice])
    if entry["status"] != "complete":
        return Verdict("open", "The run was stopped before its end.", totals, ["Run it to the end for a verdict."])
    if not ran:
        return Verdict("open", "Nothing was checked.", totals, ["Choose other cases, or run the whole suite."])
    if entry.get("patterns") != []:  # early reports do not say whether cases were chosen
        return Verdict(
            "pass", "Every check that ran passed.", totals, ["Run the whole suite to know whether it is fit."]
        )
    advice = (
        "Prefer a CPU back end, as this adapter is software and slower."
        if entry.get("software")
        else "Use it as it is."
    )
    return Verdict("pass", "Fit to use: every check that ran passed.", totals, [advice])


def _reasons_to_skip(entry: Entry) -> str:
    return " and ".join(dict.fromkeys(case["reason"] for case in entry["cases"] if case["status"] == "skip"))


def _right_in_f32(model: dict[str, Any]) -> bool:
    return any(
        cost["precision"] == "f32" and cost["decode_kl"] is not None and cost["decode_kl"] < MAX_MEAN_KL
        for cost in model["costs"]
    )
