import { formatCount } from '../../observe/format'
import { printable } from '../terminal'
import type { Chart, Panel, View } from './view'

const BARS = '▁▂▃▄▅▆▇█'
const WIDTH = 60

export function tableText(rows: string[][]): string[] {
  const cells = rows.map((row) => row.map(printable))
  const widths = cells[0].map((_, column) => Math.max(...cells.map((row) => row[column]?.length ?? 0)))
  const pad = (cell: string, column: number) => (column === 0 ? cell.padEnd(widths[0]) : cell.padStart(widths[column]))
  return cells.map((row) => row.map(pad).join('  ').trimEnd())
}

/** One line for each series. Counts share a scale, so that their heights compare. */
function chartText({ x, series, limit }: Chart): string[] {
  const step = Math.ceil(x.length / WIDTH)
  const counts = series.flatMap(({ values, isPercent }) => (isPercent ? [] : values.map(Number)))
  const top = Math.max(1, limit?.value ?? 0, ...counts)
  const level = limit ? [{ label: limit.label, values: x.map(() => limit.value), isPercent: false }] : []
  const rows = [...series, ...level].map(({ label, values, isPercent }) => {
    const scale = isPercent ? 100 : top
    const points = values.filter((_, at) => at % step === 0)
    const bars = points.map((value) => (value === null ? ' ' : BARS[Math.round((value / scale) * (BARS.length - 1))]))
    return [label, bars.join(''), `0 to ${formatCount(scale)}${isPercent ? '%' : '/s'}`]
  })
  return tableText(rows)
}

export function panelText({ title, caption, chart, table, notes = [] }: Panel): string {
  const body = [...(chart ? chartText(chart) : []), ...(table ? tableText(table) : []), ...notes.map(printable)]
  return [printable(caption ? `${title}: ${caption}` : title), ...body.map((line) => `  ${line}`)].join('\n')
}

export function viewText({ intro, banner, panels }: View): string {
  const verdict = banner ? [{ title: banner.title.toUpperCase(), notes: banner.lines }] : []
  return [printable(intro), ...[...verdict, ...panels].map(panelText)].join('\n\n')
}
