"""Answers a question from the paragraphs of a file that are nearest to it in meaning.

python retrieve.py smollm2:360m all-minilm notes.txt "When is the meeting?"
"""

import sys
from pathlib import Path

import webgguf

SHOWN = 2  # paragraphs


def main(chat_source: str, encoder_source: str, file: str, question: str) -> None:
    paragraphs = [text for text in Path(file).read_text("utf-8").split("\n\n") if text.strip()]
    with webgguf.load(encoder_source) as encoder:
        scores = encoder.embed(paragraphs, kind="document", truncate=True) @ encoder.embed([question], kind="query")[0]
    notes = "\n\n".join(paragraphs[index] for index in scores.argsort()[-SHOWN:])
    with webgguf.load(chat_source) as model:
        print(model.ask(f"{notes}\n\nAnswer from the text above. {question}", temperature=0, max_tokens=100).text)


if __name__ == "__main__":
    main(*sys.argv[1:])
