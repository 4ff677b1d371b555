// Training curves. One training has its two splits in a chart; several are laid over each other, split by split.
"use strict";

function trainingCharts(trainings) {
  const charts = new Map();
  for (const training of trainings) {
    // Seeds share a hue, and differ in its strength.
    const seeds = trainings.filter(({ color }) => color === training.color);
    const shade = `color-mix(in srgb, ${training.color}, var(--ink) ${(90 * seeds.indexOf(training)) / seeds.length}%)`;
    for (const { title, lines } of training.charts) {
      for (const line of lines.toReversed()) {
        const [heading, look] =
          trainings.length > 1
            ? [`${line.name}/${title}`, { name: training.name, color: shade }]
            : [title, { color: line.name === "val" ? training.color : "var(--faint)" }];
        charts.set(heading, [...(charts.get(heading) ?? []), { ...line, ...look }]);
      }
    }
  }
  return [...charts].map(([title, lines]) => new Chart({ title, lines, format: (value) => brief(value, 3) }).node);
}
