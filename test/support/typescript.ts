/** Node's flags for a child process that runs a .ts file. Newer Nodes must be kept from stripping types themselves. */
export const TYPESCRIPT = [
  ...['-r', 'ts-node/register/transpile-only'],
  ...(process.allowedNodeEnvironmentFlags.has('--experimental-strip-types') ? ['--no-experimental-strip-types'] : []),
]
