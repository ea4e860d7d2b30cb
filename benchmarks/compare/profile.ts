// Linux's perf, because V8's own profiler sees nothing of the kernel and charges much native code to JSON.parse.
import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'

/** A sample belongs to the part of its innermost frame that has one. */
const FRAMES = {
  Kernel: /^ffff/,
  JSON: /JsonParse|JsonStringif/,
  GC: /Scaveng|CollectGarbage|Sweeper|ConcurrentMarking/,
  'Redis client': /node_modules\/(ioredis|@redis)\//,
  Caller: /\.cache\/worker\.js/,
  Cache: /node_modules\/|\/dist\//,
}
/** Sockets, the event loop and promises, when nothing above has called them. */
const REST = 'Node'

export const PARTS = [...Object.keys(FRAMES), REST]

/** Each part's share of a process's CPU time. */
export type Shares = Record<string, number>

function partOf(stack: string): string {
  for (const frame of stack.split('\n')) {
    for (const [part, pattern] of Object.entries(FRAMES)) if (pattern.test(frame.trim())) return part
  }
  return REST
}

/** Samples a process, which was started with --perf-basic-prof, while `work` runs. */
export async function profiled<T>(pid: number, work: () => Promise<T>): Promise<{ result: T; shares: Shares }> {
  const folder = mkdtempSync(join(tmpdir(), 'breakwater-profile-'))
  const data = join(folder, 'perf.data')
  const perf = spawn('perf', ['record', '-q', '-g', '-F', '997', '-p', `${pid}`, '-o', data], { stdio: 'inherit' })
  try {
    await once(perf, 'spawn').catch(() => Promise.reject(new Error("--profile needs Linux's perf on the PATH")))
    const [result] = await Promise.all([work().finally(() => perf.kill('SIGINT')), once(perf, 'close')])
    const script = execFileSync('perf', ['script', '-i', data, '-F', 'ip,sym'], {
      encoding: 'utf8',
      maxBuffer: 2 ** 29,
    })
    const stacks = script.trim().split(/\n\s*\n/)
    const shares = Object.fromEntries(PARTS.map((part) => [part, 0]))
    for (const stack of stacks) shares[partOf(stack)] += 1 / stacks.length
    return { result, shares }
  } finally {
    rmSync(folder, { recursive: true })
  }
}
