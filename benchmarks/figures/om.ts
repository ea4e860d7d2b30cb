// Hot reads of redis-om entities: the bare repository against the cache, all on one node-redis client.
import { Repository, Schema } from 'redis-om'
import { createClient } from 'redis4'
import { createBreakwater } from '../../src'
import { cacheRepository } from '../../src/om'
import { startServer } from '../../test/support/servers'

const CALLERS = 64
const ROUNDS = 5
const ROUND_MS = 1000
const ids = Array.from({ length: 1000 }, (_, n) => `album-${n}`)

const schema = new Schema(
  'album',
  {
    title: { type: 'string' },
    artist: { type: 'string' },
    notes: { type: 'text' },
    year: { type: 'number' },
    live: { type: 'boolean' },
    released: { type: 'date' },
    studio: { type: 'point' },
    genres: { type: 'string[]' },
  },
  { dataStructure: 'HASH' },
)

async function fetchesPerSecond(repository): Promise<number> {
  const startedAt = performance.now()
  let count = 0
  async function caller() {
    while (performance.now() - startedAt < ROUND_MS) {
      for (let n = 0; n < 10; n++) {
        if (!(await repository.fetch(ids[count++ % ids.length])).released) throw new Error('An entity is missing')
      }
      // A server's requests come from the event loop, which a run of local hits would otherwise never reach.
      if (count % 1000 < 10) await new Promise(setImmediate)
    }
  }
  await Promise.all(Array.from({ length: CALLERS }, caller))
  return (count * 1000) / (performance.now() - startedAt)
}

async function main() {
  const server = await startServer()
  const redis = await createClient({ url: server.url }).connect()
  const bare = new Repository(schema, redis)
  for (const id of ids) {
    const text = {
      title: id,
      artist: 'The Breakers',
      notes: 'Recorded in one take. '.repeat(4),
      genres: ['folk', 'jazz'],
    }
    await bare.save(id, {
      ...text,
      year: 1999,
      live: true,
      released: new Date(),
      studio: { longitude: -0.17, latitude: 51.53 },
    })
  }
  const breakwater = createBreakwater({ redis })
  const cached = (name: string, options = {}) =>
    cacheRepository(breakwater, bare, { name, schema, ttl: '30m', ...options })
  const readers = [bare, cached('plain'), cached('near', { local: { max: 10_000, ttl: '1m' } })]
  const rates = readers.map(() => [])
  // They take turns, and the first round only warms up.
  for (let round = 0; round <= ROUNDS; round++) {
    for (const [at, reader] of readers.entries()) rates[at].push(await fetchesPerSecond(reader))
  }
  const [base, plain, near] = rates.map((each) => Math.round(each.slice(1).sort((a, b) => a - b)[ROUNDS >> 1]))
  console.log(`${CALLERS} callers, ${ids.length} hash entities of 8 fields, the median of ${ROUNDS} rounds`)
  console.log(`  bare repository: ${base} fetches/s`)
  console.log(`  cached: ${plain} fetches/s, ${(plain / base).toFixed(1)} times (target: 2)`)
  console.log(`  cached with local: ${near} fetches/s, ${(near / base).toFixed(1)} times (target: 10)`)
  await breakwater.close()
  await redis.disconnect()
  await server.stop()
}

void main()
