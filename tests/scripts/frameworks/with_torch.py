import os

import torch
from torch import nn

import keepstep


def build(width):
    return nn.Sequential(
        nn.Linear(5, width), nn.ReLU(), nn.BatchNorm1d(width), nn.Dropout(0.2), nn.Linear(width, 1)
    )


def predict(model, x):
    with torch.no_grad():
        predictions = model.eval()(torch.tensor(x, device=model[0].weight.device))
    model.train()
    return predictions.cpu().numpy()


def loaded(path, best):
    model = keepstep.load(path, best=best, into=build(8))
    return lambda x: predict(model, x)


class Trainer:
    def __init__(self, run, width, rate):
        self.run, self.model = run, build(width).to(run.device)
        self.wrapper = None
        if "ddp" in run.parameters:
            torch.distributed.init_process_group("nccl" if "NCCL_HOSTID" in os.environ else "gloo")
            self.wrapper = nn.parallel.DistributedDataParallel(self.model)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), rate)
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.99)
        self.state = {"model": self.model, "optimizer": self.optimizer, "schedule": self.schedule}

    def step(self, batch, in_loss):
        def loss_of(shard):
            in_loss()
            error = (self.wrapper or self.model)(shard[0]) - shard[1]
            return error.square().mean(), error.abs().mean()

        self.optimizer.zero_grad()
        if self.wrapper:
            (result := loss_of(batch))[0].backward()
        else:
            result = self.run.backward(loss_of, batch, has_aux=True)
        nn.utils.clip_grad_norm_(self.model.parameters(), 1)
        self.optimizer.step()
        self.schedule.step()
        return result

    def predict(self, x):
        return predict(self.model, x)

    def scale_weights(self, factor):
        self.model[0].weight.data *= factor

    def weights(self):
        return [each.cpu() for each in self.model.state_dict().values()]

    def moments(self):
        return [x[name].cpu() for x in self.optimizer.state_dict()["state"].values() for name in sorted(x)]
