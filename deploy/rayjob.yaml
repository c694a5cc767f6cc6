# A run on Kubernetes with KubeRay. Push the image from deploy/Dockerfile, put its name below, then:
#
#   kubectl apply -f deploy/rayjob.yaml
#
# The supervisor runs in the head pod. A retry, or applying this again, resumes from the volume.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: qfleet-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 50Gi}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: qfleet
spec:
  entrypoint: train_or_resume.sh /runs/apex apex actors.count=28 replay.shards=2 learner.device=cuda
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token} # KubeRay generates the token and keeps it in a Secret
    enableInTreeAutoscaling: true
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          securityContext: {fsGroup: 1000}
          containers:
            - name: head
              image: &image qfleet:latest
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {memory: 8Gi}
              volumeMounts:
                - {name: runs, mountPath: /runs}
                - &shm-mount {name: shm, mountPath: /dev/shm}
          volumes:
            - name: runs
              persistentVolumeClaim: {claimName: qfleet-runs}
            - &shm
              name: shm
              emptyDir: {medium: Memory}
    workerGroupSpecs:
      - groupName: learner
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: {num-cpus: "0", resources: '"{\"qfleet_learner\": 1}"'}
        template:
          spec:
            containers:
              - name: learner
                image: *image
                resources:
                  limits: {cpu: "8", memory: 16Gi, nvidia.com/gpu: 1}
                volumeMounts: [*shm-mount]
            volumes: [*shm]
      - groupName: replay
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {num-cpus: "0", resources: '"{\"qfleet_shard\": 1}"'}
        template:
          spec:
            containers:
              - name: replay
                image: *image
                resources:
                  limits: {cpu: "2", memory: 8Gi}
                volumeMounts: [*shm-mount]
            volumes: [*shm]
      - groupName: actor # the autoscaler adds pods when actors.count is raised
        replicas: 4
        minReplicas: 1
        maxReplicas: 64
        rayStartParams: {num-cpus: "7"}
        template:
          spec:
            containers:
              - name: actor
                image: *image
                resources:
                  limits: {cpu: "8", memory: 8Gi}
                volumeMounts: [*shm-mount]
            volumes: [*shm]
