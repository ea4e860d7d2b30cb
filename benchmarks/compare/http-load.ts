import { once } from 'node:events'
import { connect } from 'node:net'
import { type Calls, closedLoop } from './loops'
import type { Workload } from './workloads'

/** Node's own HTTP client costs more than the server under test, so this one knows only that server's replies. */
async function openConnection(port: number) {
  const socket = connect({ host: '127.0.0.1', port, noDelay: true }).setEncoding('latin1')
  await once(socket, 'connect')
  let reply = ''
  let waiting: { resolve(reply: string): void; reject(error: Error): void } | undefined
  socket.on('data', (text: string) => {
    reply += text
    if (reply.endsWith('}')) waiting?.resolve(reply)
  })
  socket.on('error', (error) => waiting?.reject(error))
  socket.on('close', () => waiting?.reject(new Error('the HTTP server closed a connection')))
  return {
    close: () => socket.destroy(),
    get: (id: string) =>
      new Promise<string>((resolve, reject) => {
        reply = ''
        waiting = { resolve, reject }
        socket.write(`GET /${id} HTTP/1.1\r\nHost: bench\r\n\r\n`)
      }),
  }
}

/** Keeps one request in flight on each caller's own connection. */
export async function loadHttp(port: number, { callers, keys }: Workload, seconds: number) {
  const connections = await Promise.all(Array.from({ length: callers }, () => openConnection(port)))
  const calls: Calls<string, string> = {
    next: () => String(Math.floor(Math.random() * keys)),
    send: (id, caller) => connections[caller].get(id),
    check(reply, id) {
      if (!reply.includes(`"id":"${id}"`)) throw new Error(`a wrong reply came back for id ${id}`)
    },
  }
  return closedLoop(calls, callers, seconds).finally(() => {
    for (const connection of connections) connection.close()
  })
}
