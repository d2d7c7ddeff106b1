/**
 * A callback for the addon, which holds it for as long as its own object lives. If the callback held that object's
 * owner in turn, neither could ever be collected. `method` must not close over the owner.
 */
export function weakly<Owner extends object, Result>(
  owner: Owner,
  method: (owner: Owner, text: string) => Result,
): (text: string) => Result | undefined {
  const reference = new WeakRef(owner);
  return (text) => {
    const alive = reference.deref();
    return alive && method(alive, text);
  };
}
