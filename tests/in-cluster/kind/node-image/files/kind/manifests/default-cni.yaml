# kind must create something from this file. The network itself is in /etc/cni/net.d.
apiVersion: v1
kind: ConfigMap
metadata:
  name: bridge-cni
  namespace: kube-system
