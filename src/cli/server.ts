import { type ChildProcess, spawn } from 'node:child_process'
import { randomInt } from 'node:crypto'
import { once } from 'node:events'
import { existsSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import type { Socket } from 'node:net'
import { tmpdir } from 'node:os'
import { delimiter, join } from 'node:path'

export interface ServerOptions {
  /** More configuration, as on the server's command line: `['--maxmemory', '8mb']`. */
  args?: string[]
}

const READY = /Ready to accept connections|Sentinel ID is/
const PORT_ATTEMPTS = 20
const START_TIMEOUT_MS = 30_000

export function findOnPath(...programs: string[]): string | undefined {
  const folders = (process.env.PATH ?? '').split(delimiter).filter(Boolean)
  return programs.flatMap((program) => folders.map((folder) => join(folder, program))).find(existsSync)
}

export function findServer(): string | undefined {
  return process.env.BREAKWATER_SERVER || findOnPath('redis-server', 'valkey-server')
}

export function noServerError(): Error {
  return new Error(`no redis-server or valkey-server on PATH; install one with: ${installCommand()}`)
}

function installCommand(): string {
  if (process.platform === 'darwin') return 'brew install redis'
  if (process.platform === 'win32') return 'wsl sudo apt-get install redis-server (then work inside WSL)'
  if (findOnPath('dnf')) return 'sudo dnf install valkey'
  if (findOnPath('apk')) return 'sudo apk add redis'
  if (findOnPath('pacman')) return 'sudo pacman -S valkey'
  return 'sudo apt-get install redis-server'
}

/** Starts a Redis on a free loopback port. It saves nothing, and ends when this process does, however that happens. */
export function startServer(options: ServerOptions = {}): Promise<PrivateServer> {
  return PrivateServer.start(options)
}

export class PrivateServer {
  readonly host = '127.0.0.1'
  // Below the range that the kernel gives to outgoing connections, so none takes the port during a restart.
  // Cluster's bus port, 10,000 higher, is below it too.
  readonly port = randomInt(10_000, 20_000)
  readonly url = `redis://${this.host}:${this.port}`
  private readonly folder = mkdtempSync(join(tmpdir(), 'breakwater-'))
  private process?: ChildProcess
  private watchdog?: ChildProcess

  private constructor(
    private readonly binary: string,
    private readonly args: string[],
  ) {}

  static async start({ args = [] }: ServerOptions): Promise<PrivateServer> {
    const binary = findServer()
    if (!binary) throw noServerError()
    // Binding is the only test of a port that cannot race with another process.
    for (let attempt = 1; ; attempt++) {
      const server = new PrivateServer(binary, args)
      try {
        writeFileSync(join(server.folder, 'redis.conf'), '')
        await server.launch()
        return server
      } catch (error) {
        await server.stop()
        if (attempt === PORT_ATTEMPTS || !/already in use|Address in use/.test(String(error))) throw error
      }
    }
  }

  /** Ends the server and removes its files. */
  async stop(): Promise<void> {
    await this.kill()
    this.watchdog?.kill('SIGKILL')
    rmSync(this.folder, { recursive: true, force: true })
  }

  /** A crash: SIGKILL. `restart` brings it back. */
  async kill(): Promise<void> {
    const server = this.process
    if (!server?.pid || server.exitCode !== null || server.signalCode !== null) return
    server.ref()
    server.kill('SIGKILL')
    await once(server, 'exit')
  }

  /** Kills the server if it runs, and starts it empty on the same port. */
  async restart(): Promise<void> {
    await this.kill()
    // Replication writes a snapshot even with saving turned off.
    rmSync(join(this.folder, 'dump.rdb'), { force: true })
    await this.launch()
  }

  /** Connections stay open and nothing answers, until `thaw`. */
  freeze(): void {
    this.process?.kill('SIGSTOP')
  }

  thaw(): void {
    this.process?.kill('SIGCONT')
  }

  private async launch(): Promise<void> {
    const own = ['--port', `${this.port}`, '--bind', this.host, '--save', '']
    // Detached, so that Ctrl-C reaches only its owner, who may still have work to finish on the server.
    const server = spawn(this.binary, [join(this.folder, 'redis.conf'), ...own, ...this.args], {
      cwd: this.folder,
      detached: true,
      stdio: ['ignore', 'pipe', 'pipe'],
    })
    this.process = server
    if (server.pid) this.guard(server.pid)
    server.once('exit', () => this.guard())
    await ready(server)
    release(server)
  }

  /** No exit handler runs after SIGKILL, but the pipe to this shell closes, and then it cleans up. */
  private guard(pid?: number): void {
    this.watchdog?.kill('SIGKILL')
    const script = 'read _; [ -z "$2" ] || kill -9 "$2"; rm -rf "$1"'
    this.watchdog = spawn('/bin/sh', ['-c', script, 'watchdog', this.folder, `${pid ?? ''}`], {
      detached: true,
      stdio: ['pipe', 'ignore', 'ignore'],
    })
    release(this.watchdog)
  }
}

function ready(server: ChildProcess): Promise<void> {
  return new Promise((resolve, reject) => {
    let log = ''
    const fail = (reason: string) => {
      clearTimeout(timer)
      reject(new Error(`${server.spawnfile} did not start: ${reason}`))
    }
    const timer = setTimeout(fail, START_TIMEOUT_MS, `not ready after ${START_TIMEOUT_MS / 1000} s`)
    const read = (chunk: Buffer) => {
      log = (log + chunk).slice(-4096)
      if (!READY.test(log)) return
      clearTimeout(timer)
      resolve()
    }
    server.stdout?.on('data', read)
    server.stderr?.on('data', read)
    server.on('error', (error) => fail(error.message))
    server.on('close', () => fail(log.trim().split('\n').slice(-3).join(' ')))
  })
}

/** Lets this process end while the child runs. */
function release(child: ChildProcess): void {
  child.unref()
  for (const pipe of child.stdio) (pipe as Socket | null)?.unref()
}
