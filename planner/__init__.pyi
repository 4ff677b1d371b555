from planner.cache.build import build_cache as build_cache
from planner.cache.reader import Cache as Cache
from planner.datasets.argoverse import Argoverse as Argoverse
from planner.datasets.dataset import Log as Log
from planner.datasets.generated import Generated as Generated
from planner.datasets.interaction import Interaction as Interaction
from planner.datasets.lane import Lane as Lane
from planner.datasets.lane_network import build_lane_map as build_lane_map
from planner.datasets.nuplan import NuPlan as NuPlan
from planner.datasets.recording import Recording as Recording
from planner.datasets.selection.filter import ScenarioFilter as ScenarioFilter
from planner.datasets.selection.splits import Split as Split
from planner.datasets.town import TownConfig as TownConfig, generate_town as generate_town
from planner.datasets.track_dataset import TrackDataset as TrackDataset
from planner.datasets.waymo import Waymo as Waymo
from planner.devkit.features import DevkitFeatures as DevkitFeatures
from planner.envs.driving_env import DrivingEnv as DrivingEnv
from planner.envs.views import Observer as Observer, Views as Views
from planner.evaluation.simulate import simulate as simulate
from planner.features.augmentation import Augmentation as Augmentation
from planner.features.builders import FeatureBuilder as FeatureBuilder
from planner.features.default import DefaultFeatures as DefaultFeatures
from planner.features.feature_set import FeatureSet as FeatureSet
from planner.features.moment import Moment as Moment
from planner.features.polylines import PolylineFeatures as PolylineFeatures
from planner.features.random_changes import Mirror as Mirror, Perturbation as Perturbation
from planner.learning.imitation import train as train
from planner.learning.mixture import DataSource as DataSource
from planner.learning.open_loop_test import evaluate as evaluate
from planner.learning.sampling import Sampling as Sampling
from planner.learning.settings import ClosedLoop as ClosedLoop, RolloutTraining as RolloutTraining
from planner.models.batch import SceneGraph as SceneGraph, collate as collate
from planner.models.checkpoint import load_model as load_model, save_model as save_model
from planner.models.lanegcn import LaneGCN as LaneGCN
from planner.models.model import Model as Model, Prediction as Prediction
from planner.models.policy import Policy as Policy
from planner.models.routegcn import RouteGCN as RouteGCN
from planner.planners.actions import ActionPlanner as ActionPlanner
from planner.planners.hybrid import HybridPlanner as HybridPlanner
from planner.planners.ml import MLPlanner as MLPlanner, model_input as model_input
from planner.planners.policy import PolicyPlanner as PolicyPlanner
from planner.report import write_report as write_report
from planner.report.gif import write_gif as write_gif
from planner.report.plot import plot as plot
from planner.runs.rescore import rescore as rescore
from planner.runs.run import Run as Run
from planner.scene.frames import to_local as to_local, to_world as to_world
from planner.scene.lane_map import AreaKind as AreaKind, LaneMap as LaneMap, StopLineType as StopLineType
from planner.scene.scene import LightStatus as LightStatus, ObjectKind as ObjectKind, Scene as Scene
from planner.scoring.rollout import Rollout as Rollout
from planner.scoring.score import score_rollout as score_rollout
from planner.simulation import (
    LQR as LQR,
    Observation as Observation,
    Plan as Plan,
    Simulation as Simulation,
    Traffic as Traffic,
)
from planner.simulation.episode import Episode as Episode, load_episodes as load_episodes
from planner.simulation.plan_scores import score_plans as score_plans
from planner.support.errors import InputError as InputError
from planner.support.workers import Workers as Workers

__version__: str
