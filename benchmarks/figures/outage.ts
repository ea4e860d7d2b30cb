// Kills Redis under a fleet's traffic, restarts it empty, and reports what the origin and the callers saw.
import { setTimeout as sleep } from 'node:timers/promises'
import { peakSecond, rateBetween, startTraffic, stopTraffic } from '../../test/faults/origin-load'
import { now } from '../../test/history/check'
import { startFleet } from '../../test/support/fleet'
import { startServer } from '../../test/support/servers'

const PROCESSES = 4
const GETS_PER_SECOND = 10_000
const MAX_PER_SECOND = 1800
const IDS = 10_000
const LOAD_MS = 5
const PHASE_MS = { before: 10_000, down: 5000, after: 15_000 }
const QUICK_MS = 50

const seconds = (ms: number) => `${(ms / 1000).toFixed(2)} s`

/** The start of the first second, from `since` on, in which 99% of gets were quick. */
function quickAgainAt(gets: number[][], since: number): number | undefined {
  for (let from = since; from + 1000 <= since + PHASE_MS.after; from += 100) {
    const second = gets.filter(([start]) => from <= start && start < from + 1000)
    if (second.filter(([, ms]) => ms > QUICK_MS).length < second.length / 100) return from
  }
  return undefined
}

async function main() {
  const server = await startServer()
  const fleet = await startFleet(PROCESSES, server.port, { origin: { maxPerSecond: MAX_PER_SECOND } })
  await startTraffic(fleet, { perSecond: GETS_PER_SECOND / PROCESSES, ids: IDS, loadMs: LOAD_MS })
  await sleep(PHASE_MS.before)
  const killedAt = now()
  await server.kill()
  await sleep(PHASE_MS.down)
  await server.restart()
  const restartedAt = now()
  await sleep(PHASE_MS.after)
  const logs = await stopTraffic(fleet, { drain: true })
  await Promise.all([fleet.stop(), server.stop()])

  const loads = logs.flatMap((log) => log.loads)
  const gets = logs.flatMap((log) => log.gets)
  const slowest = gets.reduce((most, [start, ms]) => (start + ms > killedAt ? Math.max(most, ms) : most), 0)
  const whileDown = rateBetween(loads, killedAt, restartedAt)
  const backAt = logs.map(({ states }) => states.find(({ state, at }) => state === 'up' && at > killedAt)?.at)
  const quickAt = quickAgainAt(gets, restartedAt)
  const codes = logs.flatMap((log) => log.failures)
  const failures = [...new Set(codes)].map((code) => `${codes.filter((each) => each === code).length} ${code}`)
  const afterRestart = (at?: number) => (at ? `${seconds(at - restartedAt)} after the restart` : 'not within the run')

  console.log(
    `${PROCESSES} processes on ioredis, ${GETS_PER_SECOND} gets a second over ${IDS} ids, ${LOAD_MS} ms loads`,
  )
  console.log(`maxPerSecond ${MAX_PER_SECOND}; a cold start, then Redis killed for ${seconds(restartedAt - killedAt)}`)
  console.log(`peak second at the origin  ${peakSecond(loads)} loads (target: at most ${MAX_PER_SECOND * 1.05})`)
  console.log(`origin while down          ${Math.round(whileDown)} a second (target: at least ${MAX_PER_SECOND * 0.8})`)
  console.log(`slowest get from the kill  ${seconds(slowest)} (limit: waitTimeout, 13 s)`)
  console.log(`failed gets                ${failures.join(', ') || 'none'} of ${gets.length}`)
  console.log(`every process on Redis     ${afterRestart(Math.max(...backAt))}`)
  console.log(`99% of gets under ${QUICK_MS} ms    ${afterRestart(quickAt)}`)
}

void main()
