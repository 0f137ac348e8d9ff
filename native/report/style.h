// The style sheet of the HTML report.
#pragma once

namespace ovb::report {

inline constexpr const char* kStyle = R"css(
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --ink: #1b2330; --faint: #626d7d; --line: #e3e6eb;
  --hover: #f1f4f8; --openvino: #1668c7; --framework: #b35900; --tint: #fff6ea; --time: #7fb0ea; }
@media (prefers-color-scheme: dark) {
  :root { --page: #11151b; --card: #1a2029; --ink: #e4e8ee; --faint: #97a2b2; --line: #2b333f; --hover: #222a35;
    --openvino: #6cb0ff; --framework: #ffb35c; --tint: #30261a; --time: #3a76ba; }
}
* { box-sizing: border-box; }
body { margin: 0 auto; padding: 32px 24px 64px; max-width: 1120px; min-width: 720px; background: var(--page);
  color: var(--ink); font: 14px/1.5 system-ui, sans-serif; }
h1 { margin: 0; font-size: 24px; }
h2 { margin: 32px 0 2px; font-size: 17px; }
p { margin: 0 0 10px; color: var(--faint); }
code { font: 13px ui-monospace, Menlo, Consolas, monospace; }
small { margin-left: 8px; color: var(--faint); font-size: 12px; font-weight: 400; }
.tiles { display: flex; gap: 12px; margin-top: 18px; }
.tile, .card { background: var(--card); border: 1px solid var(--line); border-radius: 8px; overflow: hidden; }
.tile { flex: 1 1 auto; padding: 12px 16px; color: var(--faint); }
.tile b { display: block; color: var(--ink); font-size: 22px; }
.row { display: grid; grid-template-columns: minmax(0, 1fr) 90px 90px; column-gap: 12px; align-items: baseline;
  padding: 4px 16px; border-top: 1px solid var(--line); font-variant-numeric: tabular-nums; }
.timed .row { grid-template-columns: minmax(0, 1fr) 80px 80px 80px 56px 130px; }
.row > * { text-align: right; }
.row > :first-child, .reason { padding-left: calc(var(--depth, 0) * 18px); text-align: left; overflow-wrap: anywhere; }
.row:not(.head):hover { background: var(--hover); }
.head { border: 0; padding-block: 8px; color: var(--faint); font-size: 12px; font-weight: 600; }
summary { cursor: pointer; list-style: none; }
summary code { font-weight: 600; }
summary > :first-child::before, .leaf > :first-child::before { content: ""; display: inline-block; width: 18px;
  color: var(--faint); }
summary > :first-child::before { content: "\25B8"; }
details[open] > summary > :first-child::before { content: "\25BE"; }
.openvino { color: var(--openvino); }
.framework { color: var(--framework); font-weight: 600; }
.bar { align-self: center; height: 8px; background: var(--line); border-radius: 4px; overflow: hidden; }
.bar i { display: block; height: 100%; background: var(--time); }
.reason { padding-block: 6px; border: solid transparent; border-width: 0 16px 0 34px; background: var(--tint); }
.entry { padding: 10px 16px; overflow-wrap: anywhere; white-space: pre-wrap; }
.entry + .entry { border-top: 1px solid var(--line); }
dl { display: grid; grid-template-columns: 76px minmax(0, 1fr); margin: 4px 0 0; }
dt { color: var(--faint); }
dd { margin: 0; }
)css";

}  // namespace ovb::report
