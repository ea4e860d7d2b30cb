// Starts the service in two processes, with a private Redis and a temporary database unless the environment names others.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { startServer } from '../../src/cli/server'
import { openDatabase } from './database'

async function main() {
  const { REDIS_URL, DATABASE_URL, PORTS = '3001,3002' } = process.env
  const folder = mkdtempSync(join(tmpdir(), 'product-service-'))
  const databaseUrl = DATABASE_URL ?? `file:${join(folder, 'shop.db')}`
  await (await openDatabase(databaseUrl)).seed()
  const server = REDIS_URL ? undefined : await startServer()
  const redisUrl = server?.url ?? String(REDIS_URL)

  const services = PORTS.split(',').map((port) => fork(require.resolve('./service'), [redisUrl, databaseUrl, port]))
  const stop = () => {
    for (const service of services) service.kill()
  }
  process.on('SIGINT', stop).on('SIGTERM', stop)
  await Promise.all(services.map((service) => once(service, 'exit')))
  await server?.stop()
  rmSync(folder, { recursive: true })
}

void main()
