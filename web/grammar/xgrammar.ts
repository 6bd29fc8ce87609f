/** XGrammar, as a file of its own, so that only an answer with a schema or a grammar waits for it. */

import type * as XGrammar from "@mlc-ai/web-xgrammar";
import "@mlc-ai/web-xgrammar";

// The package is a UMD script that calls itself a module, so its exports land on the global object.
const { GrammarCompiler, GrammarMatcher, Grammar, TokenizerInfo } = Reflect.get(
  globalThis,
  "xgrammar",
) as typeof XGrammar;

const KEPT_GRAMMARS = 8;

export class Masker {
  private readonly compiled = new Map<string, XGrammar.CompiledGrammar>();

  private constructor(
    private readonly compiler: XGrammar.GrammarCompiler,
    private readonly size: number,
  ) {}

  /** `joined` is every token's bytes, end to end. */
  static async open(joined: Uint8Array, lengths: number[], endIds: number[]): Promise<Masker> {
    let at = 0;
    const tokens = lengths.map((length) => {
      at += length;
      return joined.subarray(at - length, at);
    });
    // Bytes pass as they are, where a string would be encoded.
    const strings = tokens as unknown as string[];
    const vocabulary = await TokenizerInfo.createTokenizerInfo(strings, "raw", false, tokens.length, endIds);
    return new Masker(await GrammarCompiler.createGrammarCompiler(vocabulary, false), tokens.length);
  }

  async matcher(ebnf: string): Promise<Matcher> {
    const compiled = this.compiled.get(ebnf) ?? (await this.compile(ebnf));
    this.compiled.delete(ebnf);
    this.compiled.set(ebnf, compiled);
    const matcher = new Matcher(await GrammarMatcher.createGrammarMatcher(compiled), this.size);
    for (const [text, old] of [...this.compiled].slice(0, -KEPT_GRAMMARS)) {
      this.compiled.delete(text);
      old.dispose(); // a matcher holds a share of its own
    }
    return matcher;
  }

  private async compile(ebnf: string): Promise<XGrammar.CompiledGrammar> {
    const grammar = await Grammar.fromEBNF(ebnf);
    return this.compiler.compileGrammar(grammar).finally(() => grammar.dispose());
  }
}

/** XGrammar's own method for a mask is async only to wait for its start, so this calls what that one calls. */
interface Bindings {
  handle: { GetNextTokenBitmask(size: number): { size(): number; get(index: number): number; delete(): void } };
}

class Matcher {
  constructor(
    private readonly matcher: XGrammar.GrammarMatcher,
    private readonly size: number,
  ) {}

  mask(): Int32Array {
    const words = (this.matcher as unknown as Bindings).handle.GetNextTokenBitmask(this.size);
    const last = words.size() - 1;
    const spare = -this.size & 31; // bits past the last token, which XGrammar may set
    const mask = Int32Array.from({ length: last + 1 }, (_, at) => words.get(at) & (at < last ? -1 : -1 >>> spare));
    words.delete();
    return mask;
  }

  accept(token: number): boolean {
    return this.matcher.acceptToken(token);
  }

  forcedText(): string {
    return this.matcher.findJumpForwardString();
  }

  dispose(): void {
    this.matcher.dispose();
  }
}
