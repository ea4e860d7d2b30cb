// Makes 100,000 gets at once, cold and then warm. A process of its own, as the test runner slows every promise.
import { createBreakwater } from '../../src'
import { openClient } from '../support/clients'

async function main() {
  const { library, port } = JSON.parse(process.argv[2])
  const client = openClient(library, { host: '127.0.0.1', port })
  await client.ready
  const breakwater = createBreakwater({ redis: client.redis })
  const outages = []
  breakwater.on('redis', ({ error }) => error && outages.push(`${error}`))
  // A loaded machine may take longer over the burst than a get waits by default.
  const cache = breakwater.cache({ name: 'row', ttl: '10m', waitTimeout: '2m', load: (id) => id })
  const burst = () => Promise.all(Array.from({ length: 100_000 }, (_, id) => cache.get(id)))
  const wrong = [await burst(), await burst()].flatMap((rows) => rows.filter((row, id) => row !== id)).length
  const { loads, redisHits } = cache.stats()
  console.log(JSON.stringify({ outages, wrong, loads, redisHits }))
  client.close()
}

void main()
