from suisha.django._tasks import BaseTaskBackend


class Backend(BaseTaskBackend):
    def enqueue(self, task, args, kwargs):
        raise NotImplementedError
