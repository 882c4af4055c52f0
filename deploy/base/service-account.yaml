apiVersion: v1
kind: ServiceAccount
metadata:
  name: watchkeep
  # Without this, a `namespace:` in an overlay would not reach the subjects of the bindings.
  namespace: watchkeep
