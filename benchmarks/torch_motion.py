"""The default motion model in PyTorch, for a skeleton with Y up."""

import torch
from torch import nn
from torch.nn import functional as F
from torch_twins import lstm, numbered

from reprise.kinematics.skeleton import Skeleton

ROOT = 4


def rotation_rows(frames):
    """(..., joints, 3, 3), each rotation transposed."""
    first, second = frames[..., ROOT:].unflatten(-1, (-1, 2, 3)).unbind(-2)
    first = F.normalize(first, dim=-1)
    second = F.normalize(second - first * (first * second).sum(-1, keepdim=True), dim=-1)
    return torch.stack([first, second, torch.linalg.cross(first, second)], -2)


def turn(points, angles):
    x, y, z = points.unbind(-1)
    cos = angles.cos()[..., None]
    sin = angles.sin()[..., None]
    return torch.stack([sin * z + cos * x, y, cos * z - sin * x], -1)


def mean_distance(differences):
    return (differences.square().sum(-1) + 1e-10).sqrt().mean(-1)


class MotionGenerator(nn.Module):
    def __init__(self, class_names, width, skeleton, fps, rnn_size, num_layers, dropout, free_steps, **more):
        super().__init__()
        self.parents = skeleton["parents"]
        self.bones = torch.tensor([[0.0] * 3, *skeleton["offsets"][1:]]) / Skeleton(**skeleton).size
        self.fps = fps
        self.feet = more["feet"]
        self.free_steps = free_steps
        self.interval = round(0.14 * fps)
        self.count = len(class_names)
        self.sizes = [width, width, len(self.feet)]
        points = 3 * len(self.parents)
        self.pose_labels = torch.arange(self.count).repeat_interleave(torch.tensor(more["key_poses"]))
        self.keys = torch.zeros(len(self.pose_labels), ROOT + 2 * points)
        self.targets = torch.zeros(len(self.pose_labels), 2 * width)
        self.class_means = torch.zeros(self.count, width)
        self.joint_means = torch.zeros(self.count, points)
        self.joint_std = torch.ones(2 * points)
        self.std = torch.ones(width)
        self.velocity_std = torch.ones(width)
        self.inertia = nn.Parameter(torch.zeros(width))
        self.pull = nn.Parameter(torch.zeros(width))
        self.embedding = nn.Linear(2 * width + self.count, rnn_size)
        self.joint_embedding = nn.Linear(2 * points, rnn_size, bias=False)
        self.dropout = nn.Dropout(dropout)
        self.lstms = nn.ModuleList(lstm(rnn_size, rnn_size) for _ in range(num_layers))
        self.head = nn.Linear(rnn_size, sum(self.sizes))
        self.steering = nn.Linear(rnn_size + 2 * width + self.interval, rnn_size)
        self.steering_head = nn.Linear(rnn_size, sum(self.sizes[1:]))
        self.outer = [self.head, self.steering_head]
        names = ["class_means", "std", "velocity_std", "inertia", "pull", "embedding", "head", "steering"]
        self.stored = {name: getattr(self, name) for name in [*names, "steering_head"]} | numbered("lstm", self.lstms)
        self.stored |= {"joints.class_means": self.joint_means, "joints.std": self.joint_std}
        self.stored |= {"joints.embedding": self.joint_embedding}
        self.stored |= {"key_poses.keys": self.keys, "key_poses.targets": self.targets}

    def normalize_velocity(self, changes):
        return changes * torch.where(self.velocity_std > 0, 1 / (self.velocity_std + 1e-30), 0)

    @torch.no_grad()
    @torch.autocast("cpu", enabled=False)
    def positions_and_steps(self, frames, changes):
        """Each round doubles the chain of joints that a transform spans. The last transform is the world's."""
        count = len(self.parents)
        rotations = rotation_rows(torch.stack([frames, frames - changes]))
        transforms = torch.cat([rotations, self.bones[:, None].expand_as(rotations[..., :1, :])], -2)
        transforms = torch.cat([transforms, torch.eye(4, 3).expand_as(transforms[..., :1, :, :])], -3)
        begins = [count, *self.parents[1:], count]
        while min(begins) < count:
            above = transforms[..., begins, :, :]
            transforms = transforms @ above[..., :3, :]
            transforms[..., 3, :] += above[..., 3, :]
            begins = [begins[joint] for joint in begins]
        now, before = transforms[..., :count, 3, :].flatten(-2)
        return now, now - before

    def features(self, frames, changes, labels, states):
        positions, steps = self.positions_and_steps(frames, changes)
        joints = torch.cat([positions - self.joint_means[labels, None], steps], -1) / self.joint_std
        classes = 4.0 * F.one_hot(labels, self.count)[:, None].expand(-1, frames.shape[1], -1)
        deviations = (frames - self.class_means[labels, None]) / self.std
        x = self.embedding(torch.cat([deviations, self.normalize_velocity(changes), classes], -1).clamp(-6, 6))
        x = self.dropout(torch.tanh((x + self.joint_embedding(joints.clamp(-6, 6))) / 2))
        new_states = []
        for layer, state in zip(self.lstms, states, strict=True):
            if state is None:
                output, (h, c) = layer(x)
                state = h[0], c[0]
            else:  # one step is faster through the cell
                state = torch.lstm_cell(x[:, 0], state, *layer.all_weights[0])
                output = state[0][:, None]
            x = x + output
            new_states.append(state)
        return x, new_states

    def unsteered(self, x, changes):
        correction, log_scale, contacts = self.head(x).float().split(self.sizes, -1)
        return self.inertia * self.normalize_velocity(changes).clamp(-6, 6) + correction, log_scale, contacts

    @torch.autocast("cpu", enabled=False)
    def goals(self, frames, labels):
        """The key poses nearest to the true frames, from the last backwards."""
        ends = list(range(-1, -1 - self.free_steps, -self.interval))
        positions, steps = self.positions_and_steps(frames[:, ends], frames.diff(dim=1)[:, ends])
        root = (frames[:, ends] - self.class_means[labels, None])[..., :ROOT] * torch.tensor([20, 20, 4, 5])
        keys = torch.cat([root, positions - self.joint_means[labels, None], self.interval * steps], -1)
        distances = self.keys.square().sum(1) - 2 * keys @ self.keys.T
        nearest = (distances + 1e9 * (labels[:, None, None] != self.pose_labels)).argmin(-1)
        poses, velocities = self.targets[nearest].chunk(2, -1)
        return (poses + self.class_means[labels, None]).split(1, 1), velocities.split(1, 1)

    def predict(self, batch):
        context = batch["context"]
        labels = batch["label"].long()
        steered = batch["steered"][:, None, None]
        poses, velocities = self.goals(batch["frames"], labels)
        changes = context.diff(dim=1, prepend=context[:, :1])
        x, states = self.features(context, changes, labels, [None] * len(self.lstms))
        frames = [context[:, :-1] + self.velocity_std * self.unsteered(x[:, :-1], changes[:, :-1])[0]]
        x, frame, change = x[:, -1:], context[:, -1:], changes[:, -1:]
        scales = []
        contacts = []
        for back in reversed(range(self.free_steps)):
            if contacts:
                x, states = self.features(frame, change, labels, states)
            goal, left = divmod(back, self.interval)
            way = (self.normalize_velocity(poses[goal] - frame) / (left + 2)).clamp(-6, 6)
            clock = torch.eye(self.interval)[-1 - left].expand(len(x), 1, -1)
            inputs = [x, way, self.normalize_velocity(velocities[goal] - change).clamp(-6, 6), clock]
            steering = steered * self.steering_head(self.steering(torch.cat(inputs, -1)).relu()).float()
            correction, own_contacts = steering.split(self.sizes[1:], -1)
            change, log_scale, logits = self.unsteered(x, change)
            change = self.velocity_std * (change + steered * self.pull * way + correction)
            frame = frame + change
            frames.append(frame)
            scales.append(log_scale)
            contacts.append(logits + own_contacts)
        return torch.cat(frames, 1), 2 * torch.tanh(scales[0] / 2) - 1.5, torch.cat(contacts, 1)

    def positions(self, frames, offsets):
        rotations = rotation_rows(frames).unbind(2)
        descendants = [[] for _ in self.parents]
        for joint in reversed(range(len(self.parents))):
            points = torch.zeros(*frames.shape[:2], 1, 3)
            if descendants[joint]:
                points = torch.cat([points, torch.cat(descendants[joint], 2) @ rotations[joint]], 2)
            if joint:
                descendants[self.parents[joint]].insert(0, points + offsets[:, None, None, joint])
        return points

    def planted(self, truth, joints):
        root_step = torch.stack([truth[:, 1:, 1], truth[..., 3].diff(dim=1), truth[:, 1:, 0]], -1)[:, :, None]
        steps = [joints[:, 1:, foot] + root_step - turn(joints[:, :-1, foot], -truth[:, 1:, 2]) for foot in self.feet]
        speeds = self.fps * torch.stack([step.norm(dim=-1).amin(-1) for step in steps], -1)
        return torch.sigmoid(6 * (1 - speeds / (0.3 + 0.15 * self.fps * root_step.norm(dim=-1))))

    def forward(self, batch):
        truth = batch["frames"][:, 1:]
        free = self.free_steps
        predicted, log_scale, contacts = self.predict(batch)
        turn_errors = predicted[..., 2] - truth[..., 2]
        heading_errors = torch.cat([turn_errors[:, :-free], turn_errors[:, -free:].cumsum(1)], 1)
        true = self.positions(truth, batch["offsets"])
        differences = turn(self.positions(predicted, batch["offsets"]), heading_errors) - true
        errors = mean_distance(differences)
        l1 = ((predicted - truth) / self.std).abs()
        free_run_error = self.normalize_velocity((predicted.detach() - truth)[:, -free:]) / 2
        squares = (free_run_error.square() / torch.arange(1, free + 1)[:, None]).clamp(max=9)
        nats = (log_scale + 0.5 * squares * torch.exp(-2 * log_scale)).mean(-1) + 3.5
        planted = self.planted(truth, true)[:, -free:]
        free_losses = 0.02 * nats * batch["steered"][:, None] + 40 * mean_distance(differences.diff(dim=1)[:, -free:])
        free_losses = free_losses + 0.2 * F.binary_cross_entropy_with_logits(contacts, planted, reduction="none").mean(
            -1
        )
        losses = l1.mean(-1) + 20 * errors + 0.3 * l1[..., :ROOT].mean(-1)
        losses = losses + F.pad(free_losses, (truth.shape[1] - free, 0))
        weights = torch.arange(truth.shape[1]) < batch["length"][:, None] - 1
        return (losses * weights).sum() / weights.sum(), (errors.detach() * weights).sum()
