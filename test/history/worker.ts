// One process of the checked fleet: it reads and writes at random until it is told to stop, and records every call.
import { closeSync, fstatSync, openSync, writeSync } from 'node:fs'
import { join } from 'node:path'
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import { createBreakwater } from '../../src'
import { LIBRARIES, openClient, type Target } from '../support/clients'
import { now, type Operation } from './check'
import { type Guard, removeGuard, restoreGuards } from './guards'
import { seeded } from './random'

export interface Orders {
  target: Target
  /** Holds the origin: a file for each row, whose length is the row's version. */
  folder: string
  process: number
  seed: number
  without?: Guard
}

const IDS = 8
const CALLERS = 32
const WRITE_SHARE = 0.08
const LOCAL = { max: 100, ttl: 30_000 }
const LOCAL_LAG_MS = 1000
/** Past the longest that a get may wait at these settings. */
const HUNG_MS = 15_000
const CACHES = {
  plain: { ttl: '1m' },
  stale: { ttl: 30, refreshAhead: 5, staleWhileRevalidate: 30, staleIfError: '1m' },
  local: { ttl: '1m', local: LOCAL },
  bulk: { ttl: '1m' },
}

/** In these versions the row does not exist. */
const lastAbsence = (version: number) => version - (version % 7)
const originFault = new Error('the origin failed')
let faults: string[] = []
let isStopping = false

function openRow(path: string) {
  const file = openSync(path, 'a')
  const version = () => fstatSync(file).size
  return {
    version,
    value(at = version()) {
      return at === lastAbsence(at) ? null : { version: at }
    },
    write() {
      writeSync(file, '.')
      return version()
    },
    close: () => closeSync(file),
    isBeingSet: false,
  }
}

async function work({ target, folder, process: me, seed, without }: Orders) {
  if (without) removeGuard[without]()
  const random = seeded(seed * 100 + me)
  const below = (limit: number) => Math.floor(random() * limit)
  // Low ids are contended. High ones are written rarely, so that a fault there is not covered by the next write.
  const pickId = () => Math.floor(random() ** 3 * IDS)
  const dawdle = () => (random() < 0.5 ? undefined : sleep(random() ** 4 * 10))
  const client = openClient(LIBRARIES[me % 2], target)
  await client.ready
  const breakwater = createBreakwater({ redis: client.redis })
  const history: Operation[] = []
  let shardsDown = 0
  let outages = 0
  breakwater.on('redis', ({ state }) => {
    shardsDown += state === 'down' ? 1 : -1
    if (state === 'down') outages++
  })

  const tables = Object.entries(CACHES).map(([name, options]) => {
    const rows = Array.from({ length: IDS }, (_, id) => openRow(join(folder, `${name}-${id}`)))
    async function loadMany(ids: number[]) {
      await dawdle()
      const found = new Map(ids.map((id) => [id, rows[id].value()]))
      await dawdle()
      if (name === 'stale' && random() < 0.01) throw originFault
      return found
    }
    const loader = name === 'bulk' ? { loadMany } : { load: async (id: number) => (await loadMany([id])).get(id) }
    return { name, rows, cache: breakwater.cache({ name, lockTtl: 250, ...options, ...loader }) }
  })

  async function read({ name, rows, cache }: (typeof tables)[number]) {
    const ids = name === 'bulk' ? [pickId(), below(IDS)] : [pickId()]
    const [start, wasDown, outagesBefore] = [now(), shardsDown > 0, outages]
    const values = name === 'bulk' ? await cache.getMany(ids) : [await cache.get(ids[0])]
    const lagMs = name !== 'local' ? 0 : wasDown || outages > outagesBefore ? LOCAL.ttl : LOCAL_LAG_MS
    ids.forEach((id, at) => {
      const version = values[at]?.version ?? lastAbsence(rows[id].version())
      history.push({ kind: 'get', process: me, key: `${name}:${id}`, version, start, end: now(), lagMs })
    })
  }

  async function write({ name, rows, cache }: (typeof tables)[number]) {
    // `set` cannot order two writers of one row, so each odd row has one writer, which writes it once at a time.
    const id = pickId()
    const row = rows[id]
    const isOwned = id % 2 === 1
    if (isOwned && (id >> 1 !== me || row.isBeingSet)) return
    row.isBeingSet = isOwned
    const [version, start] = [row.write(), now()]
    const kind = await (isOwned && random() < 0.5 ? cache.set(id, row.value(version)) : cache.invalidate(id)).then(
      () => 'confirmed' as const,
      (error) => (error.code === 'INVALIDATION_UNCONFIRMED' ? ('rejected' as const) : Promise.reject(error)),
    )
    row.isBeingSet = false
    history.push({ kind, process: me, key: `${name}:${id}`, version, start, end: now(), lagMs: 0 })
  }

  const calls = new Set<{ start: number }>()
  async function caller() {
    while (!isStopping) {
      const call = { start: now() }
      calls.add(call)
      await (random() < WRITE_SHARE ? write : read)(tables[below(tables.length)]).catch((error) => {
        if (error !== originFault && error.code !== 'LOAD_BACKOFF') faults.push(`a call failed: ${error.stack}`)
      })
      calls.delete(call)
      await nextTurn()
    }
  }

  await new Promise<void>((resolve) => {
    const reporter = setInterval(() => {
      const stats = Object.values(breakwater.stats())
      const isWell = shardsDown === 0 && stats.every(({ pendingInvalidations }) => pendingInvalidations === 0)
      const redisHits = stats.reduce((sum, each) => sum + each.redisHits, 0)
      process.send({ progress: { operations: history.length, redisHits, outages, isWell } })
      const hung = [...calls].filter(({ start }) => now() - start > HUNG_MS)
      if (hung.length > 0) faults.push(`${hung.length} calls hung`)
      if (hung.length === 0 && !(isStopping && calls.size === 0)) return
      isStopping = true
      clearInterval(reporter)
      resolve()
    }, 50)
    for (let started = 0; started < CALLERS; started++) void caller()
  })
  await breakwater.close()
  client.close()
  for (const { rows } of tables) for (const row of rows) row.close()
  restoreGuards()
  process.send({ result: { history, faults } })
  faults = []
}

process.on('unhandledRejection', (error: Error) => faults.push(`unhandled rejection: ${error?.stack}`))
process.on('message', (orders: Orders | 'stop') => {
  isStopping = orders === 'stop'
  if (orders === 'stop') return
  work(orders).catch((error) => {
    console.error(error)
    process.exit(1)
  })
})
