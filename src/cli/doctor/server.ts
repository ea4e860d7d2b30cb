import type { Primary } from '../../client/connection'
import { formatCount as count } from '../../observe/format'
import { type Finding, findingsOf } from './finding'

type Info = Record<string, string | undefined>

function memory({ maxmemory, maxmemory_human: limit, maxmemory_policy: policy }: Info): Finding[] {
  const { ok, problem, skipped } = findingsOf('memory')
  if (maxmemory === undefined || policy === undefined) return [skipped('INFO gives no maxmemory or no policy.')]
  const unbounded = problem(
    'No maxmemory is set, so the cache can grow until the system kills the server.',
    'Set maxmemory to about three quarters of the memory that the server may use.',
  )
  const refusing = problem(
    'The policy is noeviction, so a full server stores nothing new and misses keep going to the origin.',
    'Set maxmemory-policy to allkeys-lfu or allkeys-lru; to volatile-lfu if it also holds data that must stay.',
  )
  const found = [...(maxmemory === '0' ? [unbounded] : []), ...(policy === 'noeviction' ? [refusing] : [])]
  return found.length > 0 ? found : [ok(`maxmemory is ${limit}, with ${policy}.`)]
}

function evictions({ evicted_keys: evicted, uptime_in_seconds: uptime }: Info): Finding {
  const { ok, warning, skipped } = findingsOf('evictions')
  if (evicted === undefined) return skipped('INFO gives no count of evictions.')
  if (evicted === '0') return ok('No key has been evicted.')
  return warning(
    `${count(Number(evicted))} keys have been evicted, in ${count(Number(uptime) / 60)} minutes of uptime.`,
    'Raise maxmemory, or store less: shorter TTLs or smaller values.',
  )
}

function replica(info: Info): Finding {
  const { ok, warning, skipped } = findingsOf('replica')
  if (info.role === undefined) return skipped('INFO says nothing of replication.')
  if (info.role !== 'master') return skipped('This server is a replica: examine its primary.')
  const online = Object.entries(info).filter(([name, value]) => /^slave\d+$/.test(name) && value?.includes('=online'))
  if (online.length > 0) return ok(`Replicas online: ${online.length}.`)
  return warning(
    'No replica is online, so losing this server sends all of its reads to the origin.',
    'Add a replica with automatic failover, and set origin.maxPerSecond for when that is not enough.',
  )
}

/** INFO has all that is needed, and managed servers allow it where they disable CONFIG. */
export async function examineServer(primary: Primary): Promise<Finding[]> {
  const lines = String(await primary.send('INFO')).matchAll(/^(\w+):(.*)$/gm)
  const info: Info = Object.fromEntries([...lines].map(([, name, value]) => [name, value]))
  return [...memory(info), evictions(info), replica(info)]
}
