/** Python's names are snake_case, and JavaScript's are camelCase. */

export function camelCased(fields: object): object {
  return renamed(fields, (key) => key.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase()));
}

export function snakeCased(fields: object): object {
  return renamed(fields, snakeCase);
}

export function snakeCase(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
}

function renamed(fields: object, rename: (key: string) => string): object {
  return Object.fromEntries(Object.entries(fields).map(([key, value]) => [rename(key), value]));
}
