import { after, before, test } from 'node:test'
import { Redis } from 'ioredis'
import { functionName, functionsLibrary } from '../../src/cli/functions'
import { loadScripts } from '../../src/scripts'
import { pack } from '../../src/scripts/pack.generated'
import { startServer } from '../support/servers'
import { eventually } from '../support/wait'

export const MINUTE = 60_000
export const range = (length, name = (index) => index) => Array.from({ length }, (_, index) => name(index))
export const words = (reply) => reply.filter((_, index) => index % 2 === 0)

/** Calls a script as a client in any language would: `call('invalidate', ['a', 'b'], 'channel')`. */
export function caller(redis, route = 'EVALSHA') {
  return (script, keys, ...args) => {
    const name = route === 'FCALL' ? functionName(script) : pack[script].sha
    return redis.call(route, name, [keys].flat().length, ...[keys].flat(), ...args)
  }
}

/** Loads the Functions library, and tells whether the server has functions at all. */
export async function loadLibrary(redis) {
  const [known] = await redis.call('COMMAND', 'INFO', 'FCALL')
  if (known) await redis.call('FUNCTION', 'LOAD', 'REPLACE', functionsLibrary())
  return Boolean(known)
}

export async function commandCalls(redis, name) {
  return Number(new RegExp(`cmdstat_${name}:calls=(\\d+)`).exec(await redis.info('commandstats'))?.[1] ?? 0)
}

async function open(args) {
  const server = await startServer({ args })
  const redis = new Redis(server.port, server.host, { protocol: 2 })
  return { server, redis, scripts: await loadScripts(redis), hasFunctions: await loadLibrary(redis) }
}

function toolsFor(t, shared, route) {
  const { server, redis } = shared
  const call = caller(redis, route)

  function connect(options = {}) {
    const client = new Redis(server.port, server.host, options)
    t.after(() => client.disconnect())
    return client
  }

  async function now() {
    const [seconds, microseconds] = await redis.time()
    return seconds * 1000 + Math.floor(microseconds / 1000)
  }

  /** Waits until the server's clock has moved on by more than `ms`. */
  async function elapse(ms) {
    const start = await now()
    await eventually(async () => (await now()) > start + ms, { interval: 1 })
  }

  /** Gives a function that returns the messages since it was last called. A marker shows that none is on its way. */
  async function listen(channel) {
    const messages = []
    const subscriber = connect()
    subscriber.on('message', (_, message) => messages.push(JSON.parse(message)))
    await subscriber.subscribe(channel)
    return async () => {
      await redis.publish(channel, '"marker"')
      await eventually(() => messages.at(-1) === 'marker', { interval: 1 })
      return messages.splice(0).slice(0, -1)
    }
  }

  return {
    ...shared,
    t,
    route,
    call,
    connect,
    now,
    elapse,
    listen,
    lock: async (key, ms = MINUTE) => (await call('get-or-lock', key, crypto.randomUUID(), ms))[1],
    async makeStale(key, value) {
      await call('set-with-jitter', key, value, 1, '', 0, MINUTE)
      await elapse(1)
    },
  }
}

/** One server for a test file, emptied before each test. `contract` runs a test through EVALSHA and through FCALL. */
export function useServer(args = []) {
  let shared: Awaited<ReturnType<typeof open>>
  before(async () => {
    shared = await open(args)
  })
  after(async () => {
    shared.redis.disconnect()
    await shared.server.stop()
  })

  const register = (name, route, body) =>
    test(name, async (t) => {
      if (route === 'FCALL' && !shared.hasFunctions) return t.skip('this server has no functions')
      await shared.redis.flushall()
      await body(toolsFor(t, shared, route))
    })

  return {
    scenario: (name, body) => void register(name, 'EVALSHA', body),
    contract(name, body) {
      for (const route of ['EVALSHA', 'FCALL']) register(`${name} (${route})`, route, body)
    },
  }
}
