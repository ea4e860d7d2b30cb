import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { command, type PrivateServer, startCluster, startSentinel, startServer } from '../support/servers'
import { cutReplication, moveSlotOf } from '../support/topology'
import { eventually } from '../support/wait'
import { startChaosProxy } from './chaos-proxy'
import type { Checker, Traffic } from './checker'
import type { Guard } from './guards'

export interface Size {
  seed: number
  /** Operations behind the proxy alone, and between one fault and the next. */
  operations: number
  betweenFaults: number
  /** How many times each fault is repeated. */
  rounds: number
}

type Scenario = (checker: Checker, size: Size) => ReturnType<Checker['run']>
type Fault = (server: PrivateServer, traffic: Traffic) => Promise<unknown>

/** A local tier may lag by a second, so a run must outlast a failover by more than that for it to be checked. */
const outlastLocalLag = () => sleep(1200)

async function behindProxy(checker: Checker, seed: number, during: Fault, without?: Guard) {
  const server = await startServer()
  const { host, port, injected, stop } = await startChaosProxy(server, seed)
  try {
    return await checker.run({
      target: { host, port },
      seed,
      without,
      async during(traffic) {
        await during(server, traffic)
        await eventually(() => Object.values(injected).every((count) => count > 0), { timeout: 60_000 })
      },
    })
  } finally {
    await Promise.all([stop(), server.stop()])
  }
}

function repeating(...faults: Fault[]): Scenario {
  return (checker, { seed, rounds, betweenFaults }) =>
    behindProxy(checker, seed, async (server, traffic) => {
      for (let round = 0; round < rounds; round++) {
        for (const fault of faults) {
          await traffic.operations(betweenFaults)
          await fault(server, traffic)
          await traffic.recovery()
        }
      }
      await traffic.operations(betweenFaults)
    })
}

async function evict(server: PrivateServer) {
  const used = Number((await command(server, 'INFO', 'memory')).match(/used_memory:(\d+)/)[1])
  await command(server, 'CONFIG', 'SET', 'maxmemory-policy', 'allkeys-random')
  await command(server, 'CONFIG', 'SET', 'maxmemory', used + 2 ** 20)
  for (let filler = 0; filler < 20; filler++) {
    // The server refuses it if there is nothing left to evict.
    await command(server, 'SETRANGE', `filler:${filler}`, 2 ** 18, '.').catch(() => {})
  }
  await command(server, 'CONFIG', 'SET', 'maxmemory', 0)
  assert.match(await command(server, 'INFO', 'stats'), /evicted_keys:[1-9]/)
}

export const withoutGuard =
  (guard?: Guard): Scenario =>
  (checker, { seed, operations }) =>
    behindProxy(checker, seed, (_, traffic) => traffic.operations(operations), guard)

export const SCENARIOS: Record<string, Scenario> = {
  'delayed, repeated and dropped calls': withoutGuard(),

  'SCRIPT FLUSH, FLUSHALL, eviction and killed connections': repeating(
    (server) => command(server, 'SCRIPT', 'FLUSH'),
    (server) => command(server, 'FLUSHALL'),
    evict,
    (server) => command(server, 'CLIENT', 'KILL', 'TYPE', 'pubsub'),
    (server) => command(server, 'CLIENT', 'KILL', 'TYPE', 'normal'),
  ),

  'a killed Redis and a frozen one': repeating(
    async (server, traffic) => {
      await traffic.outage(() => server.kill())
      await traffic.operations(2000)
      await server.restart()
    },
    async (server, traffic) => {
      await traffic.outage(() => server.freeze())
      await traffic.operations(2000)
      server.thaw()
    },
  ),

  async 'a Sentinel failover that loses writes'(checker, { seed, betweenFaults }) {
    const group = await startSentinel()
    async function during(traffic: Traffic) {
      await traffic.operations(betweenFaults)
      await cutReplication(group.primary)
      await traffic.operations(2000)
      await traffic.failover(group.failover)
      await outlastLocalLag()
      await traffic.operations(betweenFaults)
    }
    return checker.run({ target: group.options, seed, during }).finally(group.stop)
  },

  async 'Cluster resharding'(checker, { seed, rounds, betweenFaults }) {
    const cluster = await startCluster()
    async function during(traffic: Traffic) {
      for (let id = 0; id < rounds * 2; id++) {
        for (const name of ['plain', 'stale', 'local', 'bulk']) {
          await moveSlotOf(`bw:${name}:${id}`, cluster.primaries, () => traffic.operations(betweenFaults / 4))
        }
      }
      await traffic.recovery()
    }
    return checker.run({ target: { nodes: cluster.nodes }, seed, during }).finally(cluster.stop)
  },
}
