// Linux's perf, because V8's own profiler sees nothing of the kernel and charges much native code to JSON.parse.
import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, readFileSync, rmSync } from 'node:fs'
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

/** Where V8 lists the code that it compiles. */
export const codeListOf = (pid: number) => `/tmp/perf-${pid}.map`

/** V8 reuses the space of code that it has dropped, and perf would name whichever was there first. */
function compiledCode(pid: number): (address: number) => string | undefined {
  const pieces = readFileSync(codeListOf(pid), 'utf8')
    .split('\n')
    .map((line) => {
      const [start, size] = line.split(' ', 2).map((hex) => Number.parseInt(hex, 16))
      return { start, end: start + size, line }
    })
  return (address) => pieces.findLast(({ start, end }) => address >= start && address < end)?.line
}

function sharesOf(stacks: string[], pid: number): Shares {
  const codeAt = compiledCode(pid)
  const parts = new Map<string, string | undefined>()
  function partOf(frame: string) {
    if (!parts.has(frame)) {
      const name = codeAt(Number.parseInt(frame, 16)) ?? frame.trim()
      parts.set(frame, Object.entries(FRAMES).find(([, pattern]) => pattern.test(name))?.[0])
    }
    return parts.get(frame)
  }
  const shares = Object.fromEntries(PARTS.map((part) => [part, 0]))
  for (const stack of stacks) shares[stack.split('\n').map(partOf).find(Boolean) ?? REST] += 1 / stacks.length
  return shares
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
    return { result, shares: sharesOf(script.trim().split(/\n\s*\n/), pid) }
  } finally {
    rmSync(folder, { recursive: true })
  }
}
