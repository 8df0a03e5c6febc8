// What outlasts a reload. Keys hold the page's path, since a proxy may put several servers under one origin.

function memory(storage) {
  const own = new Map();
  const attempt = (action) => {
    try {
      return action(window[storage]);
    } catch {
      // A browser that is set to block cookies blocks storage too.
      return null;
    }
  };
  const keyOf = (name) => `mlnb ${location.pathname} ${name}`;
  return {
    get: (name) => own.get(name) ?? attempt((store) => store.getItem(keyOf(name))) ?? "",
    set(name, value) {
      own.set(name, value);
      attempt((store) => (value ? store.setItem(keyOf(name), value) : store.removeItem(keyOf(name))));
    },
  };
}

export const inBrowser = memory("localStorage");
export const inTab = memory("sessionStorage");
