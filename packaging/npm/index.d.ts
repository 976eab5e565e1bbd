export type Model = "kill" | "ext4-journal" | "ext4" | "xfs" | "btrfs" | "posix";

/**
 * A line for `sh -c`, or a function. The function runs in another process, in the data directory, and what it prints or
 * returns is its output. One that another module exports is imported from there. One of the calling file is copied as
 * text, so it can use `require` and globals, but none of that file's variables.
 */
export type Command = string | (() => unknown);

/** The options of `crashgate check`, in camel case. `crashgate check --help` explains each. */
export interface Options {
  /** The program: a command, or its name and arguments. It runs in a copy of the data directory. */
  run: Command | readonly string[];
  /** The folder that relative paths start at, which commands know as `$CRASHGATE_ROOT`. */
  cwd?: string;
  /** Variables to add for the program and every command. */
  env?: Readonly<Record<string, string>>;
  /** Ends the check, as when a test runs out of time. */
  signal?: AbortSignal;
  /** The folder for reports and findings. By default a temporary one, which is kept only if it holds a finding. */
  out?: string;
  dir?: string;
  setup?: Command;
  read?: Command;
  assert?: Command;
  then?: Command;
  ack?: string;
  unchanged?: boolean;
  serve?: Command;
  ready?: Command;
  fs?: readonly Model[];
  crashes?: 1 | 2;
  faults?: boolean;
  damage?: boolean;
  race?: readonly Command[];
  raceThreads?: boolean;
  busy?: string;
  pause?: string;
  preemptions?: number;
  noPrune?: boolean;
  allow?: readonly "undone"[];
  baseline?: string;
  allowWrite?: readonly string[];
  allowNetwork?: boolean;
  restartAfter?: string;
  ignore?: readonly string[];
  ignorePath?: readonly string[];
  timeout?: string;
  maxStates?: number;
  maxTime?: string;
  budget?: string;
  sample?: number;
  seed?: number;
  jobs?: number;
  noNamespace?: boolean;
  claim?: string;
}

export type Suite = "model" | "crash" | "faults" | "locks" | "fuzz";

/** A command that is given an operation's values, and `n`, the number of times that it has been begun. All are strings. */
export type CommandWithValues = string | ((values: Record<string, string>) => unknown);

/** One thing that a user of the store can do. To return, or to exit 0, acknowledges it. */
export interface Operation {
  run: CommandWithValues;
  /** Values to try, in every combination. */
  with?: Readonly<Record<string, readonly (string | number | boolean)[]>>;
  /** A pattern for the lines of the read that it may take away, in which `$key` is that value. By default there are none. */
  removes?: string;
  /** The model, in place of `removes`. It gets the read before the operation on stdin, and gives the read after it. */
  expect?: CommandWithValues;
  /** It is maintenance, which changes no read, now or later. */
  unchanged?: boolean;
  /** It may be left half done, and is then run again. */
  resumes?: boolean;
  /** It is what the world does, such as input that arrives. It is never crashed or faulted. */
  outside?: boolean;
}

type SharedOption =
  | "cwd" | "env" | "signal" | "out" | "dir" | "setup" | "serve" | "ready" | "fs" | "busy" | "allow" | "baseline" | "allowWrite"
  | "allowNetwork" | "restartAfter" | "ignore" | "ignorePath" | "timeout" | "maxTime" | "seed" | "jobs" | "noNamespace" | "claim";

/** A `[store.NAME]` table of `crashgate.toml` in camel case, and the options of `crashgate verify`. */
export interface Store extends Pick<Options, SharedOption> {
  /** Gives all that a user can see, one record a line. */
  read: Command;
  ops: Readonly<Record<string, CommandWithValues | Operation>>;
  /** Maintenance whose second run changes no data file. */
  settle?: Command;
  /** After `settle`, states that read the same hold the same bytes in these files. */
  canonical?: readonly string[];
  /** The read depends only on which operations have been made, and not on their order or repetition. */
  anyOrder?: boolean;
  skip?: readonly Suite[];
  /** What the report and a baseline call it. */
  name?: string;
  profile?: "quick" | "ci" | "nightly";
  suite?: readonly Suite[];
  shard?: `${number}/${number}`;
}

export interface Finding {
  kind: "corrupt" | "undone" | "race";
  fs: Model[];
  summary: string;
  fix: string[];
  /** Whether the baseline has it. */
  known: boolean;
  /** What to give to `crashgate replay`. */
  folder: string;
}

/** The main members of `report.json`. */
export interface Report {
  verdict: "pass" | "fail" | "incomplete";
  findings: Finding[];
  models: { fs: Model; states: number; exhaustive: boolean; corrupt: number; undone: number }[];
}

/** A check found something, or reached no verdict. The message is what `crashgate` printed. */
export class CheckError extends Error {
  constructor(message: string, report?: Report);
  /** Absent if the check never began, as with a wrong option. */
  report: Report | undefined;
}

/** Crash-tests a program. Rejects with a `CheckError` unless it passes. */
export function check(options: Options): Promise<Report>;

/** Tries the sequences of a store's operations, with crashes, faults and races. Rejects with a `CheckError` unless it passes. */
export function verify(store: Store): Promise<Report>;
