import { isIP } from 'node:net'
import { type Command, Option } from 'commander'
import type { Cluster, Redis, RedisOptions } from 'ioredis'
import { messageOf } from '../errors'
import { whole } from './flags'

export type Client = Redis | Cluster

export interface ConnectionFlags {
  host?: string
  port?: number
  url?: string
  pass?: string
  user?: string
  tls?: boolean
  cluster?: boolean
}

const SILENCE_MS = 5000

/** The connection flags of redis-cli. `-h` is the host there, so help is only `--help`. */
export function withConnectionFlags(command: Command): Command {
  return command
    .helpOption('--help', 'show this help')
    .option('-h, --host <host>', 'server host (default: 127.0.0.1)')
    .option('-p, --port <port>', 'server port (default: 6379)', whole(1, 65_535))
    .addOption(new Option('-u, --url <url>', 'redis[s]://[user:password@]host[:port][/db]').conflicts(['host', 'port']))
    .addOption(new Option('-a, --pass <password>', 'password').env('REDISCLI_AUTH'))
    .option('--user <name>', 'ACL user')
    .option('--tls', 'connect with TLS')
    .option('--cluster', 'the server is one node of a Cluster')
}

export function hasAddress({ host, port, url }: ConnectionFlags): boolean {
  return (host ?? port ?? url) !== undefined
}

/** `host:port`, which is safe to print: it never holds a password. */
export function addressOf(flags: ConnectionFlags): string {
  const { host, port } = optionsOf(flags)
  return `${host}:${port}`
}

function parseUrl(text: string) {
  try {
    const url = new URL(text)
    if (!/^rediss?:$/.test(url.protocol) || !url.hostname || !/^\/?\d*$/.test(url.pathname)) throw new Error()
    return {
      host: url.hostname.replace(/^\[|\]$/g, ''),
      port: Number(url.port || 6379),
      user: decodeURIComponent(url.username) || undefined,
      pass: decodeURIComponent(url.password) || undefined,
      tls: url.protocol === 'rediss:',
      db: Number(url.pathname.slice(1)),
    }
  } catch {
    throw new Error('--url must be redis:// or rediss://, then host[:port][/db], with any password percent-encoded')
  }
}

function optionsOf(flags: ConnectionFlags) {
  const url = flags.url === undefined ? undefined : parseUrl(flags.url)
  const host = url?.host ?? flags.host ?? '127.0.0.1'
  if (/[/@]/.test(host)) throw new Error('--host takes a name or an IP address; give a URL with --url')
  return {
    host,
    port: url?.port ?? flags.port ?? 6379,
    db: url?.db ?? 0,
    username: url?.user ?? flags.user,
    password: url?.pass ?? flags.pass,
    tls: url?.tls || flags.tls ? { servername: isIP(host) ? undefined : host } : undefined,
  }
}

/**
 * A ready client, which the caller ends with `disconnect()`. It fails its calls rather than reconnect or wait on a
 * silent server; a command that should outlast an outage overrides `retryStrategy`.
 */
export async function connect(flags: ConnectionFlags, overrides: RedisOptions = {}): Promise<Client> {
  const ioredis: typeof import('ioredis') = require('ioredis')
  const { host, port, ...access } = optionsOf(flags)
  const options = {
    ...access,
    lazyConnect: true,
    retryStrategy: null,
    connectTimeout: SILENCE_MS,
    socketTimeout: SILENCE_MS,
    disconnectTimeout: 0,
    // The check needs INFO, and warns on the console when a user lacks it.
    enableReadyCheck: false,
    ...overrides,
  }
  const address = `${host}:${port}`
  const node = new ioredis.Redis({ host, port, ...options })
  if (!flags.cluster) return opened(node, address, expectStandalone)
  // A Cluster client does not say why a node is out of reach, so the node is first tried alone.
  await opened(node, address)
  node.disconnect()
  const cluster = new ioredis.Cluster([{ host, port }], {
    lazyConnect: true,
    clusterRetryStrategy: options.retryStrategy,
    slotsRefreshTimeout: SILENCE_MS,
    redisOptions: options,
  })
  return opened(cluster, address)
}

async function opened(client: Client, address: string, check?: (client: Client) => Promise<void>): Promise<Client> {
  // A failed connect only says that the connection closed. The reason comes as an event.
  let reason: unknown
  client.on('error', (error: Error & { lastNodeError?: Error }) => {
    reason ??= error.lastNodeError ?? error
  })
  try {
    await client.connect()
    await check?.(client)
    if (reason) throw reason
    return client
  } catch (error) {
    client.disconnect()
    const { code } = Object(reason)
    throw new Error(`cannot connect to ${address}: ${messageOf(reason ?? error) || code}`)
  }
}

async function expectStandalone(client: Client): Promise<void> {
  const info = await client.info('cluster').catch((error) => {
    if (/^(NOPERM|ERR unknown command)/.test(messageOf(error))) return ''
    throw error
  })
  if (info.includes('cluster_enabled:1')) throw new Error('it is a Cluster node, so add --cluster')
}
