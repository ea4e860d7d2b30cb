// What each library does in the leaks that the README's table names, configured as in the benchmark.
// Four instances with a connection each stand for four processes.
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { pathToFileURL } from 'node:url'
import { take } from '../../src/cli/bench/keyspace'
import { type PrivateServer, startServer } from '../../src/cli/server'
import { gate } from '../../test/support/wait'
import { type Client, type Contender, UNPIPELINED } from '../compare/contender'
import { contenderNamed } from '../compare/contenders'
import { libraries } from '../compare/libraries'
import { prepare, ROOT } from '../compare/processes'
import type { Row } from '../compare/rows'
import { allWorkloads } from '../compare/workloads'

const PATIENCE_MS = 5000

async function behaviourOf(contender: Contender, server: PrivateServer) {
  let text = 'old'
  let delay: () => Promise<unknown> = () => sleep(200)
  let [loads, running, peak] = [0, 0, 0]
  async function load(id: string): Promise<Row> {
    const row = { id, text, createdAt: 0, updatedAt: 0 }
    loads++
    peak = Math.max(peak, ++running)
    await delay()
    running--
    return row
  }
  const setup = { workload: allWorkloads()[0], variant: UNPIPELINED, tag: 'item', port: server.port, load }
  const fleet: Client[] = await Promise.all(take(4, () => contender.open(setup)))
  const [a, b, c] = fleet

  await Promise.all(fleet.flatMap((client) => take(1000, () => client.get('cold'))))
  const coldLoads = loads

  delay = () => sleep(20)
  await Promise.all(Array.from({ length: 2000 }, (_, id) => a.get(`${id}`)))

  const held = gate()
  delay = held.pass
  const slow = a.get('raced')
  await held.reached
  text = 'new'
  await b.invalidate?.('raced')
  held.open()
  await slow
  await sleep(100)
  const afterRace = (await c.get('raced'))?.text

  await server.freeze()
  const frozenAt = performance.now()
  const answered = Promise.resolve(a.get('frozen')).then(
    () => `answered in ${Math.round(performance.now() - frozenAt)} ms`,
  )
  const frozen = await Promise.race([answered, sleep(PATIENCE_MS, `no answer in ${PATIENCE_MS / 1000} s`)])
  await server.thaw()
  await answered
  for (const client of fleet) await client.close()

  return {
    'loads for 4 x 1,000 gets of a cold key': coldLoads,
    'loads at once for 2,000 misses': peak,
    'cached after a delete during a load': afterRace,
    'Redis frozen': frozen,
  }
}

async function main() {
  prepare({ build: true })
  process.env.BREAKWATER_BUILD = pathToFileURL(join(ROOT, 'dist', 'index.js')).href
  const table: Record<string, object> = {}
  for (const contender of [contenderNamed('breakwater'), ...libraries]) {
    const server = await startServer()
    table[contender.name] = await behaviourOf(contender, server).finally(() => server.stop())
  }
  console.table(table)
}

void main()
