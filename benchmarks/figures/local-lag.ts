// Measures how long other processes' local tiers go on serving a row after `invalidate` is called.
import { setTimeout as sleep } from 'node:timers/promises'
import { build } from 'hdr-histogram-js'
import { startFleet } from '../../test/support/fleet'
import { startServer } from '../../test/support/servers'

const READERS = 3
const ROUNDS = 2000
const WARM_UP_ROUNDS = 200

async function main() {
  const server = await startServer()
  const fleet = await startFleet(READERS + 1, server.port)
  const [writer, ...readers] = fleet.members
  await fleet.run(({ breakwater, state }) => {
    state.cache = breakwater.cache({ name: 'row', ttl: '10m', local: { max: 10, ttl: '10m' }, load: (id) => ({ id }) })
  })
  const inReaders = (task) => Promise.all(readers.map((reader) => reader.run(task)))
  const microseconds = build()

  for (let round = -WARM_UP_ROUNDS; round < ROUNDS; round++) {
    await inReaders(async ({ state, now }) => {
      while (state.cache.stats().localSize === 0) await state.cache.get(1)
      // Spinning would take the cores from Redis. A timer sees the drop up to a millisecond late, which counts as lag.
      state.droppedAt = new Promise((resolve) => {
        const timer = setInterval(() => {
          if (state.cache.stats().localSize > 0) return
          clearInterval(timer)
          resolve(now())
        }, 1)
      })
    })
    await sleep(2)
    const calledAt = await writer.run(async ({ state, now }) => {
      const at = now()
      await state.cache.invalidate(1)
      return at
    })
    for (const droppedAt of await inReaders(({ state }) => state.droppedAt)) {
      if (round >= 0) microseconds.recordValue(Math.round((droppedAt - calledAt) * 1000))
    }
  }
  await Promise.all([fleet.stop(), server.stop()])

  const at = (percentile: number) => `${(microseconds.getValueAtPercentile(percentile) / 1000).toFixed(2)} ms`
  console.log(`${ROUNDS} invalidations, each watched by ${READERS} other processes once a millisecond`)
  console.log(`from the call to the copy's drop: p50 ${at(50)}, p99 ${at(99)}, max ${at(100)} (target: under 5 ms)`)
}

void main()
