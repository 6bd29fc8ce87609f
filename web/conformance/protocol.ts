export interface Settings {
  patterns: string[];
  full: boolean;
  defaultLimits: boolean;
}

/** One event of webgguf/conformance/suite.py. The last has a `status`. */
export interface SuiteEvent {
  [field: string]: unknown;
  planned?: number;
  running?: string;
  status?: string;
  problem?: string;
}

export interface Finished {
  json: string;
  html: string;
  verdict: { headline: string; totals: string };
}

export type Job = { settings: Settings; model?: string | File } | { flags: string[]; events: SuiteEvent[] };
