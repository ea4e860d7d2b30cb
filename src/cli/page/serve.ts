import { once } from 'node:events'
import { createServer, type IncomingMessage } from 'node:http'
import type { AddressInfo } from 'node:net'
import { Option } from 'commander'
import { messageOf } from '../../errors'
import { whole } from '../flags'
import type { View } from './view'

export interface Site {
  html: string
  view(): View
  /** Starts a run, or throws the reason why not. */
  run?(query: URLSearchParams): void
}

export function serveOption(): Option {
  const about = 'show a page on 127.0.0.1, at this port or a free one'
  return new Option('--serve [port]', about).preset('0').argParser(whole(0, 65_535))
}

/** The host is checked as well as the origin, since another site can point a name of its own at 127.0.0.1. */
function isOwn({ headers: { host = '', origin, 'sec-fetch-site': site = 'none' } }: IncomingMessage): boolean {
  const isLoopback = /^(127\.0\.0\.1|localhost)(:\d+)?$/.test(host)
  return isLoopback && (origin === undefined || origin === `http://${host}`) && ['none', 'same-origin'].includes(site)
}

function answer(site: Site, request: IncomingMessage): [status: number, type: string, body: string] {
  if (!isOwn(request)) return [403, 'text/plain', 'Requests from other origins are refused']
  try {
    const { pathname, searchParams } = new URL(request.url ?? '', 'http://127.0.0.1')
    const route = `${request.method} ${pathname}`
    if (route === 'GET /') return [200, 'text/html', site.html]
    if (route === 'GET /view') return [200, 'application/json', JSON.stringify(site.view())]
    if (route !== 'POST /run' || !site.run) return [404, 'text/plain', 'Not found']
    site.run(searchParams)
    return [202, 'text/plain', 'Started']
  } catch (error) {
    return [400, 'text/plain', messageOf(error)]
  }
}

/** Serves until the process ends. */
export async function serve(port: number, site: Site): Promise<void> {
  const server = createServer((request, response) => {
    const [status, type, body] = answer(site, request)
    response.writeHead(status, {
      'content-type': `${type}; charset=utf-8`,
      'cache-control': 'no-store',
      'x-content-type-options': 'nosniff',
      'x-frame-options': 'DENY',
    })
    response.end(body)
  })
  await once(server.listen(port, '127.0.0.1'), 'listening')
  console.log(`Open http://127.0.0.1:${(server.address() as AddressInfo).port}/ (Ctrl-C ends it)`)
}
