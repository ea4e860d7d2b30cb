/** Runs in the browser. It is text because the package is built by `tsc` alone, which copies no other kind of file. */
export const SCRIPT = `
const { view, controls } = JSON.parse(document.getElementById('data').textContent)
const $ = (id) => document.getElementById(id)
const colour = (name) => getComputedStyle(document.body).getPropertyValue('--' + name)

// Strings become text nodes, so nothing from Redis is ever read as markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties)
  element.append(...children)
  return element
}

function plotIn(holder, { series, limit, unit }) {
  const axis = { stroke: colour('muted'), grid: { stroke: colour('line'), width: 1 }, ticks: { show: false } }
  const suffixed = (suffix) => (_, ticks) => ticks.map((tick) => tick + suffix)
  const size = () => ({ width: holder.clientWidth, height: holder.clientWidth > 700 ? 320 : 220 })
  const percentAxis = { ...axis, scale: '%', side: 1, grid: { show: false }, values: suffixed('%') }
  const plot = new uPlot({
    ...size(),
    cursor: { drag: { x: false } },
    legend: { live: false },
    scales: {
      x: { time: false },
      y: { range: (_, least, most) => [0, Math.max(10, most * 1.15)] },
      '%': { range: [0, 104] },
    },
    axes: [
      { ...axis, size: 30, incrs: [1, 2, 5, 10, 20], values: suffixed(' s') },
      { ...axis, size: 54, label: unit, labelSize: 18, labelFont: '12px system-ui, sans-serif' },
      ...(series.some(({ isPercent }) => isPercent) ? [percentAxis] : []),
    ],
    series: [
      {},
      ...series.map(({ label, tone, isPercent }) => ({
        label,
        scale: isPercent ? '%' : 'y',
        stroke: colour(tone),
        fill: isPercent ? undefined : colour(tone) + '22',
        width: 2,
        points: { show: false },
      })),
      ...(limit ? [{ label: limit.label, stroke: colour('muted'), dash: [6, 5], points: { show: false } }] : []),
    ],
  }, [], holder)
  new ResizeObserver(() => holder.isConnected && plot.setSize(size())).observe(holder)
  return plot
}

const drawn = new Map()

function drawPanel({ title, caption = '', chart, table, notes = [] }) {
  if (!drawn.has(title)) {
    const [head, holder, body] = [make('header'), make('div'), make('div', { className: 'body' })]
    const section = make('section', {}, head, holder, body)
    $('panels').append(section)
    drawn.set(title, { section, head, body, plot: chart && plotIn(holder, chart) })
  }
  const { head, body, plot } = drawn.get(title)
  head.replaceChildren(make('h2', {}, title), make('p', {}, caption))
  plot?.setData([
    chart.x,
    ...chart.series.map(({ values }) => chart.x.map((_, at) => values[at] ?? null)),
    ...(chart.limit ? [chart.x.map(() => chart.limit.value)] : []),
  ])
  const rows = (table ?? []).map((row, at) => make('tr', {}, ...row.map((cell) => make(at ? 'td' : 'th', {}, cell))))
  body.replaceChildren(make('table', {}, ...rows), ...notes.map((note) => make('p', {}, note)))
}

function draw({ title, intro, busy = '', banner, panels }) {
  document.title = $('title').textContent = title
  $('intro').textContent = intro
  $('busy').textContent = busy
  $('run').disabled = busy !== ''
  $('banner').hidden = !banner
  $('banner').className = banner?.tone
  if (banner) $('banner').replaceChildren(make('h2', {}, banner.title), ...banner.lines.map((line) => make('p', {}, line)))
  for (const [title, { section, plot }] of drawn) {
    if (panels.some((panel) => panel.title === title)) continue
    plot?.destroy()
    section.remove()
    drawn.delete(title)
  }
  panels.forEach(drawPanel)
}

let shown
async function follow() {
  try {
    const text = await (await fetch('/view')).text()
    if (text !== shown) draw(JSON.parse((shown = text)))
  } catch {
    shown = undefined
    $('busy').textContent = 'The command has stopped.'
  }
  setTimeout(follow, 250)
}

function offer({ scenarios, defences }) {
  const boxes = defences.map(({ name }) => make('input', { type: 'checkbox', value: name }))
  const chosen = () => boxes.filter((box) => box.checked).map((box) => box.value)
  function tickNeeded() {
    const needed = defences.filter(({ name }) => chosen().includes(name)).map(({ needs }) => needs)
    for (const box of boxes) if ((box.disabled = needed.includes(box.value))) box.checked = true
  }
  $('defences').append(...defences.map(({ name, about }, at) => make('label', {}, boxes[at], name, make('small', {}, about))))
  $('scenario').append(...scenarios.map(({ name }) => make('option', {}, name)))
  $('scenario').onchange = () => {
    for (const box of boxes) box.checked = scenarios[$('scenario').selectedIndex].defences.includes(box.value)
    tickNeeded()
  }
  $('scenario').onchange()
  $('defences').onchange = tickNeeded
  $('run').onclick = () => {
    const query = new URLSearchParams({ scenario: $('scenario').value, defences: chosen().join() || 'none' })
    fetch('/run?' + query, { method: 'POST' })
  }
  $('controls').hidden = false
}

if (controls) offer(controls)
if (view) draw(view)
else follow()
`
